#!/bin/sh
# build.sh native|ssvm|wasm MODEL.onnx [DIR]
exec "$(dirname "$(readlink -f "$0")")/onnc.sh" build "$@"
