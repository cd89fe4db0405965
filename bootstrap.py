"""From a fresh clone and nothing but Python. Everything is installed into .venv/.

python3 bootstrap.py demo            compile the small model and run it
python3 bootstrap.py test [FLAG...]  run the tests; the flags go to pytest
python3 bootstrap.py install         only install, with the tools for development
"""

import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

OLDEST_PYTHON = (3, 11)
CHECKOUT = Path(__file__).resolve().parent
VENV = CHECKOUT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")


def demo() -> None:
    install(".")
    run("onnc-wasm", "build", "models/digits/digits.onnx", "-o", "out/digits")
    run("onnc-wasm", "run", "out/digits", "models/digits/seven.npy", "--top", "3")


def install(requirement: str) -> None:
    """Does nothing if this has been installed since pyproject.toml last changed."""
    project = (CHECKOUT / "pyproject.toml").read_bytes()
    stamp = VENV / f"installed-{hashlib.sha256(project + requirement.encode()).hexdigest()[:16]}"
    if stamp.exists():
        return
    if not any(PROGRAMS.glob("pip*")):
        run(sys.executable, "-m", "venv", VENV.name)
    run("python", "-m", "pip", "install", "-q", "--disable-pip-version-check", "-e", requirement)
    stamp.touch()


def run(program: str, *arguments: str) -> None:
    """Shows a command, and runs it as if the virtual environment were active."""
    print("$", shlex.join([program, *arguments]), flush=True)
    environment = os.environ | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', '')}"}
    command = [str(PROGRAMS / program), *arguments]  # An absolute path stays as it is.
    if status := subprocess.run(command, cwd=CHECKOUT, env=environment).returncode:
        sys.exit(status)


def main(arguments: list[str]) -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("onnc-wasm needs Python {}.{} or newer".format(*OLDEST_PYTHON))
    if arguments == ["demo"]:
        demo()
    elif arguments == ["install"]:
        install(".[dev]")
    elif arguments[:1] == ["test"]:
        install(".[dev]")
        run("pytest", *arguments[1:])
    else:
        print(__doc__, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main(sys.argv[1:])
