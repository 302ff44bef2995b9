#!/usr/bin/env bash
# Checks the JSDoc types of the pages, with TypeScript from npm in a scratch folder.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"
# shellcheck disable=SC2046 # The libraries, at the versions that are vendored, have the types.
npm install --silent --ignore-scripts --prefix . typescript@5 $(sed -n 's/^npm install .* --prefix \. //p' "$here/vendor.sh")
cp -r "$here/assets" .
npx tsc --noEmit --allowJs --checkJs --strict --noUncheckedIndexedAccess --noUnusedLocals --skipLibCheck \
  --target es2024 --module esnext --moduleResolution bundler --lib es2024,dom,dom.iterable assets/main.js
