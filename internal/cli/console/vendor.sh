#!/usr/bin/env bash
# Copies the browser libraries, with their licences, into assets/lib. Only a change of version needs it, and with it npm.
set -euo pipefail
lib=$(cd "$(dirname "$0")" && pwd)/assets/lib
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"
npm install --silent --ignore-scripts --prefix . preact@10.29.8 @dagrejs/dagre@3.1.5 @xterm/xterm@6.0.0
cd node_modules

copy() { sed '/^\/\/# sourceMappingURL=/d' "$1" >"$lib/$2"; }
copy preact/dist/preact.module.js preact.js
copy preact/hooks/dist/hooks.module.js preact-hooks.js
copy preact/LICENSE preact.LICENSE.txt
copy @dagrejs/dagre/dist/dagre.esm.js dagre.js
copy @dagrejs/dagre/LICENSE dagre.LICENSE.txt
copy @dagrejs/graphlib/LICENSE dagre-graphlib.LICENSE.txt
copy @xterm/xterm/lib/xterm.mjs xterm.js
copy @xterm/xterm/css/xterm.css xterm.css
copy @xterm/xterm/LICENSE xterm.LICENSE.txt
