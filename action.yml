name: batchgauge
description: Profile a PyTorch model on your batchgauge service, and fail the step if it got slower
branding:
  icon: activity
  color: blue

inputs:
  model:
    description: The model file.
    required: true
  url:
    description: The service's URL.
    required: true
  token:
    description: A token with the submit scope.
  config:
    description: A config file, JSON or YAML.
  name:
    description: The model's name in the history. A branch baseline needs one.
  baseline:
    description: A model file to compare with.
  baseline-branch:
    description: Compare with this name's last succeeded job on this branch, of another commit.
  baseline-owner:
    description: Take the baseline only from this owner's jobs.
  baseline-passing:
    description: With `true`, skip baselines whose gate failed, until they are accepted.
    default: "false"
  comment:
    description: With `true`, keep the report in a comment. With `on-failure`, start one only when the gate fails.
    default: "false"
  github-token:
    description: For the comment. It needs the permission to write to pull requests.
    default: ${{ github.token }}
  max-slowdown:
    description: The slowdown that fails the gate, in percent.
  args:
    description: More arguments of `batchgauge submit`, one to a line, as `--batch-sizes=1,8`.
  fail-on-inconclusive:
    description: With `false`, an inconclusive gate is a warning.
    default: "true"

outputs:
  verdict:
    description: pass, fail or inconclusive. Empty without a gate.
    value: ${{ steps.submit.outputs.verdict }}
  job-id:
    description: The job's id.
    value: ${{ steps.submit.outputs.job-id }}
  job-url:
    description: The job's page.
    value: ${{ steps.submit.outputs.job-url }}
  baseline-commit:
    description: The baseline's commit. Empty if it is unknown.
    value: ${{ steps.submit.outputs.baseline-commit }}
  reports:
    description: A folder with report.md, junit.xml and bencher.json.
    value: ${{ steps.submit.outputs.reports }}

runs:
  using: composite
  steps:
    # The workflow's own Python stays on its PATH. Ours finds its shared library by itself only on
    # GitHub's runners, so each step below names that library's folder.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install the client
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/*/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -m venv "$RUNNER_TEMP/batchgauge"
        "$RUNNER_TEMP/batchgauge/bin/pip" install --quiet "$GITHUB_ACTION_PATH"

    # Inputs reach the script only as variables: a branch's name is anyone's to choose.
    - name: Submit the model
      id: submit
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        BATCHGAUGE_URL: ${{ inputs.url }}
        BATCHGAUGE_TOKEN: ${{ inputs.token }}
        MODEL: ${{ inputs.model }}
        CONFIG: ${{ inputs.config }}
        NAME: ${{ inputs.name }}
        BASELINE: ${{ inputs.baseline }}
        BASELINE_BRANCH: ${{ inputs.baseline-branch }}
        BASELINE_OWNER: ${{ inputs.baseline-owner }}
        BASELINE_PASSING: ${{ inputs.baseline-passing }}
        COMMENT: ${{ inputs.comment }}
        GITHUB_TOKEN: ${{ inputs.github-token }}
        MAX_SLOWDOWN: ${{ inputs.max-slowdown }}
        ARGS: ${{ inputs.args }}
        FAIL_ON_INCONCLUSIVE: ${{ inputs.fail-on-inconclusive }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/*/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        reports=$(mktemp -d "$RUNNER_TEMP/batchgauge-reports.XXXXXX")
        echo "reports=$reports" >> "$GITHUB_OUTPUT"
        flags=(
          --markdown="$reports/report.md"
          --junit="$reports/junit.xml"
          --bencher="$reports/bencher.json"
          ${CONFIG:+"--config=$CONFIG"}
          ${NAME:+"--name=$NAME"}
          ${BASELINE:+"--baseline=$BASELINE"}
          ${BASELINE_BRANCH:+"--baseline-branch=$BASELINE_BRANCH"}
          ${BASELINE_OWNER:+"--baseline-owner=$BASELINE_OWNER"}
          ${MAX_SLOWDOWN:+"--max-slowdown=$MAX_SLOWDOWN"}
        )
        if [ "$BASELINE_PASSING" = true ]; then flags+=(--baseline-passing); fi
        if [ "$COMMENT" = true ]; then flags+=(--comment); fi
        if [ "$COMMENT" = on-failure ]; then flags+=(--comment-on-failure); fi
        while IFS= read -r line; do
          if [ -n "$line" ]; then flags+=("$line"); fi
        done <<< "$ARGS"

        # A model's own messages are printed, and must not be taken for workflow commands.
        pause=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$pause"
        # Cancelling a run signals only this shell, which passes it on so that the job stops too.
        "$RUNNER_TEMP/batchgauge/bin/batchgauge" submit "${flags[@]}" -- "$MODEL" &
        client=$!
        trap 'kill "$client"; wait "$client"' INT TERM
        code=0
        wait "$client" || code=$?
        echo "::$pause::"

        if [ "$code" = 3 ] && [ "$FAIL_ON_INCONCLUSIVE" = false ]; then
          echo "::warning title=batchgauge::The gate is inconclusive."
          code=0
        fi
        exit "$code"
