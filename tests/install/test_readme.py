import re
import shutil
import subprocess
import sys

from models import digits
from tests.support.node import NODE
from tests.support.shared import CHECKOUT


def example(language):
    page = (CHECKOUT / "README.md").read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)[0]


def test_the_python_and_javascript_examples_run_as_written(tmp_path):
    def output(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    shutil.copytree(digits.MODEL.parent, tmp_path / "models" / "digits")
    assert output(sys.executable, "-c", example("python")) == "7\n"
    assert "Float32Array(10)" in output(NODE, "--input-type=module", "-e", example("js"))
