"""Reads the names of a model's classes, from a text file or from JSON."""

import json
import re
from pathlib import Path

import chardet

from onnc_wasm.errors import Error
from onnc_wasm.formats.files import read_file

# A list of names is little to go on, so the choice is kept to Unicode and Windows' commonest pages.
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32",
    "cp1252", "cp1251", "cp932", "gb18030", "cp949", "big5",
)  # fmt: skip
_NUMBERED = re.compile(r'"?(\d+)"?(?:\s*[:,;]\s*|\s+)(\S.*)')
# A CSV cell in quotes. The csv module would also split the many names that have a bare comma.
_QUOTED = re.compile(r'(?<![^,;\t])"((?:[^"]|"")*)"(?![^,;\t])')


def read_labels(path: Path) -> tuple[str, ...]:
    """One name a line, a JSON list, or a JSON table from class numbers to names."""
    text = _decode(read_file(path))
    if text is None or "\0" in text:
        raise Error(f"{path}: not a text file of labels; save it as UTF-8")
    suffix = path.suffix.lower()
    labels = _from_json(text, path) if suffix == ".json" else _from_lines(text, suffix == ".csv")
    if not labels:
        raise Error(f"{path}: the file holds no labels")
    return tuple(labels)


def _decode(data: bytes) -> str | None:
    # Between line ends, "BMW" does not start a bitmap, and a last "é" is not UTF-8 cut short.
    sample = b"\n" + data + b"\n" if data[:1].isascii() and b"\0" not in data else data
    found = chardet.detect(
        sample, max_bytes=len(sample), include_encodings=_ENCODINGS, prefer_superset=True
    )
    try:
        return data.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError:
        return None


def _from_lines(text: str, is_csv: bool) -> list[str]:
    padding = " \t\xa0\ufeff\x1a" + ",;" * is_csv  # A spreadsheet saves its empty cells too.
    lines = [line for each in re.split(r"[\r\n]", text) if (line := each.strip(padding))]
    # Leading numbers are dropped only if every line, or all but a header, has its position there.
    for rows in (lines, lines[1:]) if len(lines) > 2 else (lines,):
        numbered = [match for line in rows if (match := _NUMBERED.fullmatch(line))]
        if [match[1] for match in numbered] == [str(n) for n in range(len(rows))]:
            lines = [match[2] for match in numbered]
            break
    return [_QUOTED.sub(lambda cell: cell[1].replace('""', '"'), line) for line in lines]


def _from_json(text: str, path: Path) -> list[str]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"{path}: not valid JSON: {error}") from error
    if isinstance(document, dict):
        table = document.get("id2label", document)  # As in a Hugging Face config.json.
        if isinstance(table, dict):
            document = [table.get(str(index)) for index in range(len(table))]
    if isinstance(document, list):
        # Keras gives each class as [WordNet id, name].
        names = [entry[-1] if entry and isinstance(entry, list) else entry for entry in document]
        if all(isinstance(name, str) for name in names):
            return names
    raise Error(f'{path}: expected a list of names, or a table of them from "0" upwards')
