# Save as .github/workflows/tagtide.yaml.
name: tagtide
on:
  schedule:
    - cron: "17 * * * *"
  workflow_dispatch:
concurrency: tagtide
permissions:
  contents: write
jobs:
  bump:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with: {go-version: "1.27", cache: false}

      # Pin a version here and in the key. The binary is built once.
      - id: binary
        uses: actions/cache@v4
        with: {path: ~/go/bin/tagtide, key: tagtide-binary-latest}
      - if: steps.binary.outputs.cache-hit != 'true'
        run: go install github.com/tagtide/tagtide/cmd/tagtide@latest

      # A cache cannot be overwritten, so each run saves a new one and the next
      # restores the newest.
      - uses: actions/cache/restore@v4
        with:
          path: ~/tagtide-store
          key: tagtide-store-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: tagtide-store-

      # A push with this token starts no other workflow.
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          url="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          # --git-url turns the objects' SSH URL of this repository into HTTPS.
          tagtide run -f . --controllers images --store "$HOME/tagtide-store" --git-url "$url=$url"

      - if: always()
        uses: actions/cache/save@v4
        with:
          path: ~/tagtide-store
          key: tagtide-store-${{ github.run_id }}-${{ github.run_attempt }}
