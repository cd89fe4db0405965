"""A case made ready to run: its inputs on disk, and the outputs that every contender must give."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from benchmarks.cases import Arrays, Case
from onnc_wasm import Error
from onnc_wasm.reader.ties import find_ties
from onnc_wasm.tools.verify.compare import compare


class Trial:
    def __init__(self, case: Case, folder: Path) -> None:
        self.case = case
        self.folder = folder
        self.model = case.file()
        folder.mkdir(parents=True)
        session = _reference_session(self.model)
        self._feeds = case.feeds() if case.feeds else _noise(session)
        self._prompt = case.prompt() if case.prompt else {}
        names = case.options.get("outputs") or [port.name for port in session.get_outputs()]
        inputs = [port.name for port in session.get_inputs()]
        self._ties = find_ties(inputs, names, case.options.get("state", {}))
        if self._prompt:
            state = session.run(list(self._ties.values()), self._prompt)
            self._feeds |= dict(zip(self._ties, state, strict=True))
        names = [name for name in names if name not in self._ties.values()]
        self._expected: Arrays = dict(zip(names, session.run(names, self._feeds), strict=True))
        for name in case.options.get("last", ()):
            self._expected[name] = self._expected[name][:, -1]

    def job(self, *, compiled: bool) -> dict[str, Any]:
        """Tells a worker where the inputs lie, and where to leave the outputs.

        A build with state runs the prompt once, and is cut back to that before each run.
        """
        inside = {*self.case.options.get("consts", ()), *self._ties} if compiled else set()
        job: dict[str, Any] = {
            "inputs": self._saved("input", self._feeds, inside),
            "outputs": self._output_files(),
        }
        job["fetches"] = self.case.options.get("outputs")
        if compiled and self._ties:
            return job | {
                "prompt": self._saved("prompt", self._prompt, inside),
                "past": self.case.past,
            }
        return job

    def check_outputs(self, contender: str) -> None:
        """Raises unless the outputs that a worker has just left are right."""
        for name, file in self._output_files().items():
            expected = self._expected[name].ravel()
            actual = np.fromfile(file, expected.dtype)
            Path(file).unlink()  # The next contender must write its own.
            if name in self.case.options.get("last", ()):
                actual = actual[-expected.size :]  # onnxruntime gives all positions.
            if not (verdict := (self.case.judge or compare)(actual, expected)).agrees:
                raise Error(f"{contender}: {name} is wrong: {verdict.detail}")

    def _saved(self, label: str, feeds: Arrays, skipped: set[str]) -> list[dict[str, Any]]:
        ports = []
        for index, (name, array) in enumerate(feeds.items()):
            if name not in skipped:
                array.tofile(file := str(self.folder / f"{label}{index}"))
                ports.append(
                    {"name": name, "dtype": array.dtype.name, "shape": array.shape, "file": file}
                )
        return ports

    def _output_files(self) -> dict[str, str]:
        return {
            name: str(self.folder / f"output{index}") for index, name in enumerate(self._expected)
        }


def _reference_session(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # Otherwise int8 sums saturate at 16 bits on x86 without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options)


def _noise(session: onnxruntime.InferenceSession) -> Arrays:
    random = np.random.default_rng(0)
    return {
        port.name: random.standard_normal(
            [size if isinstance(size, int) else 1 for size in port.shape], np.float32
        )
        for port in session.get_inputs()
    }
