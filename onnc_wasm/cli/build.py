"""`onnc-wasm build`."""

import argparse
from dataclasses import replace
from pathlib import Path

from onnc_wasm.cli import options as flags
from onnc_wasm.cli.status import status_line
from onnc_wasm.targets import TARGETS
from onnc_wasm.tools.build import build
from onnc_wasm.tools.build.summary import summary


def register(commands: flags.Commands) -> None:
    parser = commands.add_parser("build", help="compile a model into a folder")
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument("-o", dest="folder", type=Path, required=True, metavar="DIR")
    parser.add_argument("--target", choices=list(TARGETS), default="wasm")
    parser.add_argument("--threads", action="store_true", help="also build code that uses threads")
    parser.add_argument("--embed", action="store_true", help="make one self-contained file")
    parser.add_argument("--keep-c", action="store_true", help="keep the C in the folder")
    flags.add_part_size_flag(parser)
    parser.add_argument(
        "--weights",
        choices=("fp16", "int8"),
        help="round the weights to a half or a quarter of their size; arithmetic stays float32",
    )
    flags.add_binding_flags(parser)
    flags.add_state_flags(parser)
    flags.add_tuning_flags(parser)
    parser.set_defaults(handler=_build)


def _build(options: argparse.Namespace) -> None:
    with status_line():
        built = build(
            options.model,
            options.folder,
            target=options.target,
            threads=options.threads,
            embed=options.embed,
            keep_c=options.keep_c,
            part_size=options.part_size,
            weights=options.weights,
            **flags.compiling(options),
            **flags.state(options),
        )
        if options.weights:
            built = replace(built, notes=(*built.notes, *_output_errors(options)))
    print(summary(built, options.target))


def _output_errors(options: argparse.Namespace) -> list[str]:
    # Other builds may never need numpy.
    from onnc_wasm.tools.quantize.losses import output_notes

    return output_notes(options.model, options.weights, **flags.compiling(options))
