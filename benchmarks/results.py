"""What one run of the benchmark found."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from onnc_wasm.errors import Error
from onnc_wasm.support.atomic import write_file

# Keyed by quantity and subject, such as "ms.peer" or "size.wasm". Sizes are in bytes.
Figures = dict[str, float]


@dataclass
class Results:
    machine: str
    figures: dict[str, Figures] = field(default_factory=dict)  # By case, or by what grows.
    failures: dict[str, str] = field(default_factory=dict)

    def save(self, file: Path) -> None:
        write_file(file, json.dumps(asdict(self), indent=2) + "\n")

    @classmethod
    def read(cls, file: Path) -> "Results":
        try:
            return cls(**json.loads(file.read_bytes()))
        except (TypeError, ValueError) as error:
            raise Error(f"{file} does not hold the benchmark's results: {error}") from error
