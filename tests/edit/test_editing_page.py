import re
import shlex
import shutil

import numpy as np
import onnx

from models.digits import MODEL, SAMPLE
from onnc_wasm.cli import main
from tests.support.editing import run
from tests.support.shared import CHECKOUT


def test_the_examples_run_as_written_and_still_read_the_sample(tmp_path, monkeypatch):
    shutil.copytree(MODEL.parent, tmp_path / "models" / "digits")
    monkeypatch.chdir(tmp_path)
    page = (CHECKOUT / "docs" / "editing.md").read_text(encoding="utf-8")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, {})
        else:
            for line in code.replace("\\\n", "").splitlines():
                assert main(shlex.split(line)[1:]) == 0

    image = np.load(SAMPLE)
    canvas = np.rint(255 * image[:, 0, :, :, None]).astype(np.uint8).repeat(4, axis=-1)
    for name, fed in (("whole", image), ("leaky", image), ("canvas", canvas)):
        assert run(onnx.load(f"out/{name}.onnx"), image=fed)["probabilities"].argmax() == 7
    assert run(onnx.load("out/reader.onnx"), image=canvas)["digit"] == [7]
