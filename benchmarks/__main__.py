"""Measures compiled models against onnxruntime-web, and prints Markdown tables."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import compiling, machine, race, report
from benchmarks.cases import (
    CASES,
    CLASSIC,
    CONVOLUTIONAL,
    FOREST_ROWS,
    FORESTS,
    IN_INT16,
    LANGUAGE,
    MOBILE,
    OPEN,
    PRODUCT_BOUND,
    QUANTISED,
    SPEECH,
)
from benchmarks.measures import MEASURES, measure
from benchmarks.results import Figures, Results
from onnc_wasm import Error
from onnc_wasm.support.atomic import write_file

_PAGE = machine.CHECKOUT / "docs" / "performance.md"
# What the large models get unless more is asked for.
_BRIEF = {
    **dict.fromkeys((*LANGUAGE, *SPEECH, *IN_INT16), ("node", "twin", "size")),
    **dict.fromkeys(
        {*CONVOLUTIONAL, *PRODUCT_BOUND} - {"minilm"}, ("node", "threads", "library", "size")
    ),
}
_GROUPS = {
    "classic": CLASSIC,
    "convolutional": CONVOLUTIONAL,
    "products": (*PRODUCT_BOUND, *IN_INT16),
    "mobile": MOBILE,
    "int8": QUANTISED,
    "open": OPEN,
    "forests": (*FORESTS, *FOREST_ROWS),
    "language": LANGUAGE,
    "speech": SPEECH,
}


def main() -> int:
    options = _parser().parse_args()
    try:
        results = Results.read(options.load) if options.load else _run(options)
        print(report.markdown(results), end="")
        if options.save:
            results.save(options.save)
        if options.write_docs:
            _write_docs(results)
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 1 if results.failures else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for flag, choices in (("--models", [*_GROUPS, *CASES]), ("--measures", [*MEASURES, "growth"])):
        parser.add_argument(
            flag, nargs="+", choices=choices, metavar="NAME", help=f"of: {', '.join(choices)}"
        )
    parser.add_argument(
        "--rounds", type=_count, default=race.ROUNDS, help="turns each (default %(default)s)"
    )
    parser.add_argument("--save", type=Path, metavar="JSON", help="keep the figures")
    parser.add_argument("--load", type=Path, metavar="JSON", help="report kept figures instead")
    parser.add_argument(
        "--write-docs", action="store_true", help="rewrite docs/performance.md and its chart"
    )
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _run(options: argparse.Namespace) -> Results:
    machine.install_peer()
    results = Results(machine.describe())
    for name, task in _tasks(options):
        print(f"measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            try:
                results.figures[name] = task(Path(folder))
            except Error as error:
                results.failures[name] = " ".join(str(error).split())
    return results


def _tasks(options: argparse.Namespace) -> Iterator[tuple[str, Callable[[Path], Figures]]]:
    # Growth concerns no model, so a choice of models leaves it out unless it is named.
    measures = options.measures or [*MEASURES, *([] if options.models else ["growth"])]
    names = [name for choice in options.models or CASES for name in _GROUPS.get(choice, [choice])]
    if set(measures) & set(MEASURES):
        for name in dict.fromkeys(names):
            chosen = options.measures or _BRIEF.get(name, measures)
            yield name, partial(measure, CASES[name], chosen, rounds=options.rounds)
    if "growth" in measures:
        for what in compiling.GROWTHS:
            yield what, partial(compiling.growth, what)


def _write_docs(results: Results) -> None:
    from benchmarks import chart  # matplotlib is slow to import.

    picture = _PAGE.with_suffix(".svg")
    write_file(picture, chart.svg(results))
    caption = "Speed on one thread, relative to onnxruntime-web"
    tables = report.markdown(results, with_targets=False)
    report.rewrite(_PAGE, f"![{caption}]({picture.name})\n\n{tables}")


if __name__ == "__main__":
    sys.exit(main())
