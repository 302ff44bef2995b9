# Save this as .github/workflows/preview.yml. It needs the secret KUBECONFIG, for a subject of a PreviewClass, and the variable
# DORMOUSE_URL, at which you keep the dormouse command for Linux. Build and push your image before the last step.
name: preview
on:
  pull_request:
    types: [opened, reopened, synchronize, closed]
# One run at a time for each pull request. Of those that wait, only the latest is kept.
concurrency: preview-${{ github.event.number }}
permissions:
  contents: read
  pull-requests: write
jobs:
  preview:
    # A fork's code is untrusted, and gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    env:
      NUMBER: ${{ github.event.number }}
      COMMIT: ${{ github.event.pull_request.head.sha }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }}
      - name: Get dormouse
        env:
          DORMOUSE_URL: ${{ vars.DORMOUSE_URL }}
          CONFIG: ${{ secrets.KUBECONFIG }}
        run: |
          curl --fail --silent --show-error --location --output "$RUNNER_TEMP/dormouse" "$DORMOUSE_URL"
          chmod +x "$RUNNER_TEMP/dormouse"
          printenv CONFIG > "$RUNNER_TEMP/kubeconfig"
          echo "$RUNNER_TEMP" >> "$GITHUB_PATH"
          echo "KUBECONFIG=$RUNNER_TEMP/kubeconfig" >> "$GITHUB_ENV"
      - name: Update or remove the preview
        shell: bash
        run: |
          # This asks, because an old run can be started again after the pull request has closed.
          state=$(gh pr view "$NUMBER" --json state --jq .state)
          if [ "$state" != OPEN ]; then
            exec dormouse preview down "pr-$NUMBER"
          fi
          dormouse preview up "pr-$NUMBER" --chart ./chart --set-string "image.tag=$COMMIT" -o json |
            jq -r '"Preview of \(env.COMMIT), until \(.expires): \(.urls | join(" "))"' > "$RUNNER_TEMP/comment"
          gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/comment"
