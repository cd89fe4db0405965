"""`onnc-wasm inspect`."""

import argparse
from pathlib import Path

from onnc_wasm import inspection
from onnc_wasm.cli import options as flags
from onnc_wasm.cli.status import status_line
from onnc_wasm.compiler import STAGES
from onnc_wasm.errors import Error
from onnc_wasm.lower.options import Options
from onnc_wasm.reader import Bindings
from onnc_wasm.reader.files import model_files
from onnc_wasm.support.atomic import check_default_output, check_output, write_file
from onnc_wasm.tools.inspection.dumps import dumps


def register(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    summary = "show what a model holds, and what it compiles to"
    parser = commands.add_parser("inspect", help=summary, description=summary)
    flag = parser.add_argument
    flag("model", type=Path, metavar="MODEL.onnx")
    flag("--json", action="store_true", help="print everything, for scripts")
    flag(
        "--html",
        nargs="?",
        const="",
        metavar="FILE",
        help="write a page with the graph, the kernels and the buffer plan (default NAME.html)",
    )
    flag(
        "--dump",
        action="append",
        choices=(*STAGES, "all"),
        help="print the model as this stage of the compiler leaves it",
    )
    flags.add_binding_flags(parser)
    flags.add_tuning_flags(parser)
    parser.set_defaults(handler=_inspect)


def _inspect(options: argparse.Namespace) -> int:
    if options.dump:
        return _dump(options)
    page = None if options.html is None else _page(options)
    with status_line():
        report = inspection.inspect(
            options.model, **flags.bindings(options), **flags.tuning(options)
        )
    text = inspection.as_text(report)
    if page:
        write_file(page, inspection.as_html(report))
        text += f"\n\nWrote {page}"
    print(inspection.as_json(report) if options.json else text)
    return 0


def _dump(options: argparse.Namespace) -> int:
    if options.json or options.html is not None:
        raise Error("--dump goes with neither --json nor --html")
    tuning = Options(loop_limit=options.loop_limit, **flags.tuning(options))
    for stage, text in dumps(options.model, Bindings(**flags.bindings(options)), tuning).items():
        if {stage, "all"} & {*options.dump}:
            print(f"== {stage}\n{text}")
    return 0


def _page(options: argparse.Namespace) -> Path:
    page = Path(options.html or f"{options.model.stem}.html")
    check_output(page, model_files(options.model), options.plugin)
    if not options.html:
        check_default_output(page, b"onnc-wasm inspect</title>", "--html FILE names the page")
    elif page.suffix.lower() == ".onnx":  # As in `inspect --html *.onnx`.
        raise Error(f"{page}: what follows --html is the page to write, not a model")
    return page
