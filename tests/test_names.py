"""A class's name says which class it is."""

import ast
from collections import defaultdict
from pathlib import Path

import onnc_wasm

PACKAGE = Path(onnc_wasm.__file__).parent


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for file in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(file.relative_to(PACKAGE).as_posix())
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
