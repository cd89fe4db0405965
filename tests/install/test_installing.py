"""The package as its users get it, in a new environment outside the checkout."""

import os
import subprocess
import sys

import pytest

from models import digits
from tests.support.shared import CHECKOUT

pytestmark = pytest.mark.slow


def run(*command, folder):
    # With an empty cache, every kernel has to come from the installed copy of the runtime.
    environment = os.environ | {"ONNC_WASM_CACHE": str(folder / "cache"), "PYTHONPATH": ""}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_installs_and_reads_a_seven(requirement, folder):
    programs = folder / "venv" / "bin"
    run(sys.executable, "-m", "venv", "venv", folder=folder)
    run(programs / "pip", "install", "--no-compile", requirement, folder=folder)
    assert "onnxruntime" not in run(programs / "pip", "list", folder=folder)
    run(programs / "onnc-wasm", "build", digits.MODEL, "-o", "out", folder=folder)
    printed = run(programs / "onnc-wasm", "run", "out", digits.SAMPLE, "--top", "1", folder=folder)
    assert "class 7" in printed


def test_a_wheel_made_from_the_source_archive(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT, folder=tmp_path)
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert_installs_and_reads_a_seven(wheel, tmp_path)


def test_straight_from_git(tmp_path):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    assert_installs_and_reads_a_seven(f"git+{CHECKOUT.as_uri()}", tmp_path)
