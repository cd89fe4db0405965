#!/bin/sh
# run.sh native|ssvm|wasm DIR NAME IN.tensor [OUT] [--engine wasmedge]
exec "$(dirname "$(readlink -f "$0")")/onnc.sh" run "$@"
