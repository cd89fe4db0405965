#!/usr/bin/env python3
"""numpy2text.py OUT OUT.txt"""

import os
import sys
from pathlib import Path

# Any Python may start this. The launcher finds the one that has onnc-wasm, which may be this one.
launcher = Path(__file__).resolve().parents[1] / "scripts" / "onnc.sh"
os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
os.execv(launcher, [str(launcher), "numpy2text", *sys.argv[1:]])
