# Include this in .gitlab-ci.yml. It needs the file variable KUBECONFIG, for a subject of a PreviewClass, and the variable
# DORMOUSE_URL, at which you keep the dormouse command for Linux. Build and push your image in an earlier stage.
.preview:
  stage: deploy
  image: alpine:3.22
  resource_group: preview-$CI_MERGE_REQUEST_IID
  before_script:
    - apk add --no-cache jq
    - wget -q -O /usr/local/bin/dormouse "$DORMOUSE_URL"
    - chmod +x /usr/local/bin/dormouse

# The merge request shows the address, as "View app".
preview:
  extends: .preview
  rules:
    # A fork's code is untrusted.
    - if: $CI_MERGE_REQUEST_IID && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_PROJECT_ID
  script:
    - dormouse preview up "mr-$CI_MERGE_REQUEST_IID" --chart ./chart --set-string "image.tag=$CI_COMMIT_SHA" -o json > preview.json
    - jq -r '"PREVIEW_URL=" + .urls[0]' preview.json > preview.env
  artifacts:
    reports: {dotenv: preview.env}
  environment:
    name: review/mr-$CI_MERGE_REQUEST_IID
    url: $PREVIEW_URL
    on_stop: remove-preview

# GitLab runs this when the merge request is merged or closed.
remove-preview:
  extends: .preview
  rules:
    - if: $CI_MERGE_REQUEST_IID && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_PROJECT_ID
      when: manual
      allow_failure: true
  variables:
    # The branch may have gone by then.
    GIT_STRATEGY: none
  script:
    - dormouse preview down "mr-$CI_MERGE_REQUEST_IID"
  environment:
    name: review/mr-$CI_MERGE_REQUEST_IID
    action: stop
