"""`onnc-wasm inspect`."""

import argparse
from pathlib import Path
from typing import Any

from onnc_wasm import inspection
from onnc_wasm.cli import options as flags
from onnc_wasm.cli.status import status_line
from onnc_wasm.compiler import STAGES
from onnc_wasm.errors import Error
from onnc_wasm.reader.files import model_files
from onnc_wasm.support.atomic import check_default_output, check_output, write_file
from onnc_wasm.tools.inspection.dumps import dumps


def register(commands: flags.Commands) -> None:
    summary = "show what a model holds, and what it compiles to"
    parser = flags.add_command(commands, "inspect", _inspect, summary)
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
    flags.add_at_flag(parser, "count the work and the memory with a size that varies at this value")
    flags.add_binding_flags(parser)
    flags.add_state_flags(parser)
    flags.add_tuning_flags(parser)


def _inspect(options: argparse.Namespace) -> None:
    if options.dump:
        _dump(options)
        return
    page = None if options.html is None else _page(options)
    with status_line():
        report = inspection.inspect(options.model, at=dict(options.at), **_compiling(options))
    text = inspection.as_text(report)
    if page:
        write_file(page, inspection.as_html(report))
        text += f"\n\nWrote {page}"
    print(inspection.as_json(report) if options.json else text)


def _compiling(options: argparse.Namespace) -> dict[str, Any]:
    return flags.compiling(options) | flags.state(options)


def _dump(options: argparse.Namespace) -> None:
    if options.json or options.html is not None:
        raise Error("--dump goes with neither --json nor --html")
    if options.at:
        raise Error("--dump shows sizes by name, and takes no --at")
    for stage, text in dumps(options.model, **_compiling(options)).items():
        if {stage, "all"} & {*options.dump}:
            print(f"== {stage}\n{text}")


def _page(options: argparse.Namespace) -> Path:
    page = Path(options.html or f"{options.model.stem}.html")
    check_output(page, model_files(options.model), options.plugin)
    if not options.html:
        check_default_output(page, b"onnc-wasm inspect</title>", "--html FILE names the page")
    elif page.suffix.lower() == ".onnx":  # As in `inspect --html *.onnx`.
        raise Error(f"{page}: what follows --html is the page to write, not a model")
    return page
