"""`onnc-wasm run`."""

import argparse
import sys
from pathlib import Path

from onnc_wasm.cli.image_flags import add_image_flags, preprocessing
from onnc_wasm.cli.options import (
    Commands,
    add_binding_flags,
    add_command,
    add_state_flags,
    bindings,
    positive_integer,
    state,
)
from onnc_wasm.formats.array_files import check_output_file, write_arrays
from onnc_wasm.formats.labels import read_labels
from onnc_wasm.reader import Bindings
from onnc_wasm.support.atomic import check_output
from onnc_wasm.tools.run.files import files_read, run_files
from onnc_wasm.tools.run.report import report


def register(commands: Commands) -> None:
    summary = "run a build, or an ONNX file, on tensors or an image"
    parser = add_command(commands, "run", _run, summary)
    flag = parser.add_argument
    flag("model", type=Path, metavar="DIR|MODEL.onnx")
    inputs = flag(
        "inputs",
        nargs="+",
        default=[],
        metavar="INPUT",
        help="FILE in the order of the model's inputs, or NAME=FILE: "
        ".tensor, .pb, .npy, .npz or an image",
    )
    inputs.required = False  # With nargs="*", argparse refuses an input that follows a flag.
    flag("-o", dest="file", type=Path, metavar="FILE", help="save as .npy, .npz, .pb or .tensor")
    flag("--labels", type=Path, metavar="FILE", help="the classes' names, one a line")
    flag("--top", type=positive_integer, metavar="K", help="show the K best classes")
    flag("--threads", type=positive_integer, default=1, metavar="N", help="for a threaded build")
    flag("--seed", type=int, metavar="N", help="fixes the random numbers that the model draws")
    add_binding_flags(parser)
    add_state_flags(parser)
    add_image_flags(parser, "resize")


def _run(options: argparse.Namespace) -> None:
    labels = read_labels(options.labels) if options.labels else None
    if options.file:
        check_output_file(options.file)
    read = files_read(options.model, options.inputs)
    check_output(options.file, read, [options.labels], options.plugin)
    steps, given = preprocessing(options), Bindings(**bindings(options), **state(options))
    notes: list[str] = []
    outputs = run_files(
        options.model, options.inputs, steps, given, options.threads, notes.append, options.seed
    )
    text = report(outputs, labels, options.top)
    if options.file:
        write_arrays(options.file, outputs)
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    print(text)
