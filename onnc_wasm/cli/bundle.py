"""`onnc-wasm bundle`."""

import argparse
import json
from pathlib import Path

from onnc_wasm.cli import options as flags
from onnc_wasm.cli.status import status_line
from onnc_wasm.support.text import bytes_text, counted, printable, table
from onnc_wasm.tools.bundle import bundle
from onnc_wasm.tools.bundle.sources import SUFFIXES


def register(commands: flags.Commands) -> None:
    summary = "compile models into a folder that takes onnxruntime-web's place"
    parser = flags.add_command(commands, "bundle", _bundle, summary)
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="an .onnx file, a folder, or a Hugging Face repository as OWNER/NAME[@REVISION]",
    )
    parser.add_argument("-o", dest="folder", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--dtype",
        choices=list(SUFFIXES),
        action="append",
        default=[],
        help="which files of a folder or repository, as transformers.js names them (default fp32);"
        " may be repeated",
    )
    parser.add_argument("--threads", action="store_true", help="also build modules with threads")
    flags.add_part_size_flag(parser)
    flags.add_shape_flag(parser)


def _bundle(options: argparse.Namespace) -> None:
    folder = options.folder
    with status_line():
        made = bundle(
            options.sources,
            folder,
            dtypes=options.dtype,
            shapes=dict(options.shape),
            threads=options.threads,
            part_size=options.part_size,
        )
    rows = [
        (path, f"{bytes_text(size)} of weights", f"{counted(ties, 'cache')} as state" * bool(ties))
        for path, size, ties in made.models
    ]
    entry = f"{'' if folder.is_absolute() else './'}{folder.as_posix()}/ort.mjs"
    parts = [
        f"Bundled {counted(len(rows), 'model')} in {folder}, with a stand-in for each file",
        table(rows, right=[1]),
        "\n".join(f"note: {printable(note)}" for note in made.notes),
        f"In place of onnxruntime-web:\n  import * as ort from {json.dumps(entry)};",
    ]
    print("\n\n".join(filter(None, parts)))
