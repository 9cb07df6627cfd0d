# Add to .gitlab-ci.yml, and create a pipeline schedule. PUSH_TOKEN is a masked
# variable: a project access token with write_repository that may push to the branch.
tagtide:
  image: golang:1.27
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: tagtide
  variables:
    GOBIN: $CI_PROJECT_DIR/.tagtide-bin
  cache:
    # Pin a version in this key and in the script. The binary is built once.
    - key: tagtide-binary-latest
      paths: [.tagtide-bin]
      when: always
    # Runners must share their cache, or else use --store s3://bucket/prefix.
    - key: tagtide-store
      paths: [.tagtide-store]
      when: always
  script:
    - |
      test -x "$GOBIN/tagtide" || go install github.com/tagtide/tagtide/cmd/tagtide@latest
      export PATH="$GOBIN:$PATH"
      git config --global "credential.$CI_SERVER_URL.helper" '!f() { echo username=tagtide; echo "password=$PUSH_TOKEN"; }; f'
      # --git-url turns the objects' SSH URL of this repository into HTTPS.
      tagtide run -f . --controllers images --store .tagtide-store --git-url "$CI_PROJECT_URL=$CI_PROJECT_URL.git"
