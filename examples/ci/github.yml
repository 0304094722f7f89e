# Copy to .github/workflows/performance.yml, and replace OWNER with where batchgauge is hosted.
# A push to main records the baseline; a pull request is compared with it.
name: performance
on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read
  pull-requests: write # For the comment.

jobs:
  gate:
    # Pull requests from forks and from Dependabot get no secrets, so they are gated once merged.
    if: >-
      github.event_name == 'push' ||
      (github.event.pull_request.head.repo.full_name == github.repository &&
      github.event.pull_request.user.login != 'dependabot[bot]')
    # A private service needs a runner that can reach it.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install what the export needs
        run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - name: Export the model
        run: python export.py model.pt
      - uses: OWNER/batchgauge@main
        with:
          url: ${{ vars.BATCHGAUGE_URL }}
          token: ${{ secrets.BATCHGAUGE_TOKEN }}
          model: model.pt
          name: my-model
          baseline-branch: main
          baseline-passing: true
          max-slowdown: 3
          comment: true
          args: |
            --batch-sizes=1,8
