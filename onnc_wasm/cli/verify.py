"""`onnc-wasm verify`."""

import argparse
from pathlib import Path

from onnc_wasm.cli.image_flags import add_image_flags, preprocessing
from onnc_wasm.cli.options import (
    Commands,
    add_binding_flags,
    add_products_flag,
    bindings,
    fraction,
    positive_integer,
)
from onnc_wasm.targets import TARGETS
from onnc_wasm.verify import verify


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "verify",
        help="check a compiled model against its test data or onnxruntime",
        description="Compile a model and compare its outputs with the test_data_set_* folders "
        "of a folder or an archive, or else with onnxruntime's. Exits with 0 only if they agree.",
    )
    flag = parser.add_argument
    flag("model", type=Path, metavar="MODEL.onnx|FOLDER|ARCHIVE")
    flag(
        "--input",
        dest="inputs",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="compare with onnxruntime on this input, rather than on a seeded one",
    )
    flag(
        "--tolerance",
        type=fraction,
        metavar="FRACTION",
        help="the error allowed, as a fraction of an output's largest value (1e-4 for float32)",
    )
    flag("--runs", type=positive_integer, default=3, metavar="N", help="seeded runs (default 3)")
    flag("--seed", type=int, default=0, metavar="N", help="for the seeded inputs (default 0)")
    flag("--target", choices=TARGETS, default="wasm", help="what to build (default wasm)")
    add_products_flag(parser)
    add_binding_flags(parser)
    add_image_flags(parser, "resize")
    parser.set_defaults(handler=_verify)


def _verify(options: argparse.Namespace) -> int:
    verdict = verify(
        options.model,
        inputs=options.inputs,
        preprocessing=preprocessing(options),
        runs=options.runs,
        seed=options.seed,
        tolerance=options.tolerance,
        target=options.target,
        products=options.products,
        **bindings(options),
    )
    print(verdict)
    return 0 if verdict else 1
