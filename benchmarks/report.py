"""Results as Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks import quantities as q
from benchmarks.quantities import Quantity, speed_up
from benchmarks.results import Results
from benchmarks.targets import TARGETS
from onnc_wasm import Error
from onnc_wasm.support.atomic import write_file

BEGIN, END = "<!-- results: written by the benchmark -->", "<!-- end of results -->"

_TABLES: dict[str, dict[str, Quantity]] = {
    "One thread: milliseconds, and speed relative to the peer": {
        "peer": Quantity("ms.peer"),
        "Node": Quantity("ms.node"),
        "speed": speed_up("node"),
        "SIMD128": Quantity("ms.simd128"),
        "SIMD128 speed": speed_up("simd128"),
        "wasmtime": Quantity("ms.wasmtime"),
        "wasmtime speed": speed_up("wasmtime"),
        "native onnxruntime": Quantity("ms.native"),
        "time in Node over native": Quantity("ms.node", "ms.native"),
    },
    "The native target on one thread: milliseconds": {
        "onnc-wasm": Quantity("ms.library"),
        "speed relative to native onnxruntime": q.NATIVE_SPEED,
    },
    "Two threads in Node: milliseconds": {
        "peer": Quantity("ms.peer-2"),
        "onnc-wasm": Quantity("ms.node-2"),
        "speed": speed_up("node-2", "peer-2"),
        "gain over one thread": speed_up("node-2", "node"),
    },
    "Beside our twin (at fixed sizes, in float for int8, or at position 32): milliseconds": {
        "twin": Quantity("ms.twin"),
        "speed relative to the twin": speed_up("node", "twin"),
        "arena over the twin's": q.ARENA_OVER_TWIN,
    },
    "Load and first result in a new process: milliseconds": {
        "peer": Quantity("start.peer"),
        "onnc-wasm": Quantity("start.node"),
        "share": q.START_SHARE,
    },
    "Memory": {
        "peer's peak": Quantity("resident.peer", unit=" MB"),
        "our peak": Quantity("resident.node", unit=" MB"),
        "share": q.MEMORY_SHARE,
        "arena": Quantity("arena.size", unit=" MB"),
        "arena over live sum": q.ARENA_SHARE,
    },
    "Files": {
        "`.onnx`": Quantity("size.onnx", unit=" MB"),
        "`.weight`": Quantity("size.weight", unit=" MB"),
        "`.wasm`": q.WASM_SIZE,
        "compile time": q.COMPILE_TIME,
    },
    "Compiling ten times as much": {
        "time before": Quantity("seconds.small", unit=" s"),
        "time after": Quantity("seconds.large", unit=" s"),
        "memory before": Quantity("resident.small", unit=" MB"),
        "memory after": Quantity("resident.large", unit=" MB"),
    },
}


def markdown(results: Results, *, with_targets: bool = True) -> str:
    return "\n\n".join(_sections(results, with_targets)) + "\n"


def rewrite(page: Path, text: str) -> None:
    """Replaces what stands between the page's two markers."""
    before, begin, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise Error(f"{page} needs the lines {BEGIN} and {END}")
    write_file(page, f"{before}{BEGIN}\n\n{text}\n{END}{after}")


def _sections(results: Results, with_targets: bool) -> Iterator[str]:
    yield f"Measured on {results.machine}."
    for title, columns in _TABLES.items():
        if table := _figure_table(results, columns):
            yield f"### {title}\n\n{table}"
    verdicts = [row for target in TARGETS if (row := target.row(results))]
    if verdicts and with_targets:
        yield f"### Targets\n\n{_table(['measure', 'result', 'target', 'verdict'], verdicts)}"
    if results.failures:
        lines = (f"- {case}: {reason}" for case, reason in results.failures.items())
        yield "### Not measured\n\n" + "\n".join(lines)


def _figure_table(results: Results, columns: Mapping[str, Quantity]) -> str | None:
    """Leaves out the rows and columns that would be empty."""
    cells = {
        (case, heading): quantity.show(value)
        for case, figures in results.figures.items()
        for heading, quantity in columns.items()
        if (value := quantity.of(figures)) is not None
    }
    if not cells:
        return None
    cases = dict.fromkeys(case for case, _ in cells)
    headings = [heading for heading in columns if any((case, heading) in cells for case in cases)]
    rows = [[case, *(cells.get((case, heading), "") for heading in headings)] for case in cases]
    return _table(["case", *headings], rows)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Padded, so that it reads well in a terminal too."""
    widths = [max(4, *map(len, column)) for column in zip(headings, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(cells: Sequence[str]) -> str:
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [headings, rule, *rows]))
