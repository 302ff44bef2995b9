name: CI
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true
jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache-dependency-path: |
            go.sum
            tools/*.sum
      - name: Run .ci/run
        run: |
          sudo git config --global --add safe.directory "$GITHUB_WORKSPACE"
          sudo env "PATH=$PATH" "GOCACHE=$(go env GOCACHE)" "GOMODCACHE=$(go env GOMODCACHE)" .ci/run
      - name: Give the caches back, so that they can be saved
        run: sudo chown -R "$USER" "$(go env GOCACHE)" "$(go env GOMODCACHE)"
