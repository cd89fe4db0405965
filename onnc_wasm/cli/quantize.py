"""`onnc-wasm quantize`."""

import argparse
import sys
from itertools import chain
from pathlib import Path

from onnc_wasm.cli.image_flags import add_image_flags, preprocessing
from onnc_wasm.cli.options import (
    Commands,
    add_binding_flags,
    add_command,
    bindings,
    number,
    positive_integer,
)
from onnc_wasm.cli.status import status_line
from onnc_wasm.errors import Error
from onnc_wasm.quantize import quantize, quantize_weights
from onnc_wasm.reader.files import model_files
from onnc_wasm.support.atomic import check_output
from onnc_wasm.tools.edit.files import save
from onnc_wasm.tools.quantize.samples import samples_in

USUAL_PERCENTILE = 99.99


def register(commands: Commands) -> None:
    summary = "make an int8 model, calibrated on images or tensors, or one with 4-bit weights"
    parser = add_command(commands, "quantize", _quantize, summary)
    flag = parser.add_argument
    flag("model", type=Path, metavar="MODEL.onnx")
    flag("-o", dest="file", type=Path, required=True, metavar="OUT.onnx")
    flag(
        "--bits",
        type=int,
        choices=(4, 8),
        default=8,
        help="4 rounds only the weights, as suits a language model, and needs no --calibrate",
    )
    flag(
        "--calibrate",
        type=Path,
        metavar="FOLDER",
        help="typical inputs, one a file: images, .npy, .npz, .pb or .tensor",
    )
    flag(
        "--percentile",
        type=number,
        nargs="?",
        const=USUAL_PERCENTILE,
        metavar="P",
        help=f"cover each value up to this percentile ({USUAL_PERCENTILE} if P is left out), "
        "rather than from its minimum to its maximum",
    )
    flag("--keep-float", action="append", default=[], metavar="NAME", help="spare this layer")
    flag(
        "--keep-worst",
        type=positive_integer,
        default=0,
        metavar="N",
        help="spare the N layers that lose most",
    )
    add_binding_flags(parser)
    add_image_flags(parser, "resize")
    parser.set_defaults(usage_error=parser.error)


def _quantize(options: argparse.Namespace) -> None:
    given = bindings(options)
    if given.pop("outputs"):
        raise Error("quantize takes whole models; `onnc-wasm edit extract` cuts one at a value")
    if options.bits == 4:
        _in_4_bits(options)
        return
    if not options.calibrate:
        options.usage_error("--calibrate FOLDER is required, unless --bits is 4")
    samples = chain.from_iterable(samples_in(options.calibrate))
    check_output(options.file, model_files(options.model), samples, options.plugin)
    model, report = quantize(
        options.model,
        options.calibrate,
        percentile=options.percentile,
        keep_float=options.keep_float,
        keep_worst=options.keep_worst,
        images=preprocessing(options),
        progress=sys.stderr.isatty(),
        **given,
    )
    save(model, options.file)
    print(report)


def _in_4_bits(options: argparse.Namespace) -> None:
    if options.calibrate or options.percentile or options.keep_worst:
        options.usage_error("--bits 4 takes no --calibrate, --percentile or --keep-worst")
    check_output(options.file, model_files(options.model), options.plugin)
    with status_line():
        model, report = quantize_weights(options.model, keep_float=options.keep_float)
    save(model, options.file)
    print(report)
