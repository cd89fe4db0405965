#!/bin/sh
# onnc.sh TOOL ARGUMENT...
# Runs `onnc-wasm onnc` from the PATH, or else from this checkout's .venv.
set -eu

checkout=$(dirname "$(dirname "$(readlink -f "$0")")")
PATH="$PATH:$checkout/.venv/bin"
if ! command -v onnc-wasm > /dev/null; then
  echo "error: onnc-wasm is not installed: run \`pip install '$checkout'\`" >&2
  exit 1
fi
exec onnc-wasm onnc "$@"
