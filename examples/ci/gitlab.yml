# Add to .gitlab-ci.yml. Set these CI/CD variables, unprotected so that merge requests get them:
# BATCHGAUGE_URL, BATCHGAUGE_TOKEN (masked), BATCHGAUGE_SOURCE (the git URL of batchgauge), and for
# the comment GITLAB_TOKEN (masked), a project access token with the api scope.

# A job with no rules is left out of a merge request's pipeline, so both jobs have these.
.performance:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

export-model:
  extends: .performance
  script:
    - pip install torch --index-url https://download.pytorch.org/whl/cpu
    - python export.py model.pt
  artifacts:
    paths: [model.pt]
    expire_in: 1 day

performance:
  extends: .performance
  needs: [export-model]
  before_script:
    - pip install "git+$BATCHGAUGE_SOURCE"
  script:
    - >-
      batchgauge submit model.pt --name my-model --baseline-branch "$CI_DEFAULT_BRANCH"
      --baseline-passing --max-slowdown 3 --comment --junit batchgauge.xml --markdown batchgauge.md
  allow_failure:
    exit_codes: [3] # An inconclusive gate is a warning.
  artifacts:
    when: always
    paths: [batchgauge.md]
    reports:
      junit: batchgauge.xml
