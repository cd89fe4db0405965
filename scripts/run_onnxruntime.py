#!/usr/bin/env python3
"""run_onnxruntime.py MODEL.onnx IN.tensor OUT.txt"""

import os
import sys
from pathlib import Path

# Any Python may start this. The launcher finds the one that has onnc-wasm, which may be this one.
launcher = Path(__file__).resolve().parents[1] / "scripts" / "onnc.sh"
os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
os.execv(launcher, [str(launcher), "onnxruntime", *sys.argv[1:]])
