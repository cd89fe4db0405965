"""`onnc-wasm edit`: add a node to a model, merge two, cut out a part, or add preprocessing."""

import argparse
import gc
import re
from pathlib import Path

import onnx
from onnx.helper import printable_type

from onnc_wasm.cli.image_flags import preprocessing
from onnc_wasm.cli.options import Commands, add_command, divisors, number, numbers
from onnc_wasm.cli.status import warn
from onnc_wasm.edit import add_node, check, extract, merge, preprocess, save
from onnc_wasm.formats.pixels import Preprocessing
from onnc_wasm.reader.files import model_files
from onnc_wasm.support.atomic import check_default_output, check_output
from onnc_wasm.tools.edit.adding import Variable
from onnc_wasm.tools.edit.files import serialised
from onnc_wasm.tools.edit.notation import parse_dtype, parse_shape, parse_value

# sna4onnx's repeating flags: short name, long name, values and meaning.
_REPEATING = (
    ("-aoiv", "--add_op_input_variables", "NAME DTYPE SHAPE", "an input, in the operator's order"),
    ("-aoov", "--add_op_output_variables", "NAME DTYPE SHAPE", "an output, likewise"),
    ("-aoa", "--add_op_attributes", "NAME DTYPE VALUE", "an attribute"),
    (
        "-csoon",
        "--connection_src_op_output_names",
        "SRC_OP SRC_OUT NEW_OP NEW_IN",
        "feed an input of the new node",
    ),
    (
        "-cdoin",
        "--connection_dest_op_input_names",
        "NEW_OP NEW_OUT DEST_OP DEST_IN",
        "make a node read an output of the new node",
    ),
)


def register(commands: Commands) -> None:
    parser = commands.add_parser("edit", help="change a model's graph")
    edits = parser.add_subparsers(title="edits", metavar="EDIT", required=True)
    for name, summary, add_flags, handler in (
        ("add-node", "insert one operator, with sna4onnx's flags", _add_node_flags, _add_node),
        ("merge", "glue two models, output to input", _merge_flags, _merge),
        ("extract", "cut out a part", _extract_flags, _extract),
        ("preprocess", "put pixel arithmetic in front of a model", _preprocess_flags, _preprocess),
    ):
        edit = add_command(edits, name, handler, summary)
        # argparse would take a value such as -1e9 or -inf for a flag.
        edit._negative_number_matcher = re.compile(r"-(\.?\d|inf)", re.IGNORECASE)
        edit.set_defaults(non_verbose=False)
        add_flags(edit)


def _add_node_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-if", "--input_onnx_file_path", dest="model", type=Path, required=True)
    add("-of", "--output_onnx_file_path", dest="result", type=Path, help="default: NAME_mod.onnx")
    add("-aot", "--add_op_type", metavar="OPERATOR", required=True, help="such as Relu")
    add("-aon", "--add_op_name", metavar="NEW_OP", required=True, help="the new node's name")
    for short, long, values, meaning in _REPEATING:
        names = tuple(values.split())
        add(short, long, nargs=len(names), metavar=names, action="append", default=[], help=meaning)
    add("-n", "--non_verbose", action="store_true", help="print only warnings and errors")


def _add_node(options: argparse.Namespace) -> None:
    model = add_node(
        options.model,
        options.add_op_type,
        options.add_op_name,
        inputs=_variables(options.add_op_input_variables),
        outputs=_variables(options.add_op_output_variables),
        attributes={
            name: parse_value(value, parse_dtype(dtype))
            for name, dtype, value in options.add_op_attributes
        },
        sources=options.connection_src_op_output_names,
        destinations=options.connection_dest_op_input_names,
    )
    if options.result is None:
        options.result = options.model.with_name(f"{options.model.stem}_mod.onnx")
        check_default_output(options.result, serialised(model), "-of FILE names the result")
    _write(model, options, options.model)


def _variables(flags: list[list[str]]) -> list[Variable]:
    return [(name, parse_dtype(dtype), parse_shape(shape)) for name, dtype, shape in flags]


def _merge_flags(parser: argparse.ArgumentParser) -> None:
    _file_flags(parser, "first", "second")
    parser.add_argument(
        "--connect",
        nargs=2,
        metavar=("OUTPUT", "INPUT"),
        action="append",
        default=[],
        help="repeats; by default ports are connected by name, or else in order",
    )


def _merge(options: argparse.Namespace) -> None:
    model = merge(options.first, options.second, options.connect)
    _write(model, options, options.first, options.second)


def _extract_flags(parser: argparse.ArgumentParser) -> None:
    _file_flags(parser, "model")
    for flag, role in (("--input", "starts"), ("--output", "ends")):
        meaning = f"a value at which the part {role}; repeats"
        parser.add_argument(flag, metavar="VALUE", action="append", default=[], help=meaning)


def _extract(options: argparse.Namespace) -> None:
    model = extract(options.model, inputs=options.input, outputs=options.output)
    _write(model, options, options.model)


def _preprocess_flags(parser: argparse.ArgumentParser) -> None:
    _file_flags(parser, "model")
    add = parser.add_argument
    add("--input", metavar="NAME", help="the image, where there are several inputs")
    add("--pixels", choices=("hwc", "rgba"), help="take uint8 with the channels last")
    add("--imagenet", action="store_true", help="scale by 1/255, with ImageNet's mean and std")
    add("--scale", type=number, metavar="N", help="a value becomes (pixel * scale - mean) / std")
    add("--mean", type=numbers, metavar="A,B,C", help="one value, or one for each channel")
    add("--std", type=divisors, metavar="A,B,C", help="the deviation, likewise")
    add("--bgr", action="store_const", const=True, help="the model takes BGR; feed it RGB")
    layouts = parser.add_mutually_exclusive_group().add_argument
    layouts("--nhwc", action="store_const", const=True, help="the model takes channels last")
    layouts("--nchw", dest="nhwc", action="store_const", const=False, help="or channels first")
    parser.set_defaults(usual_fit=Preprocessing().fit)


def _preprocess(options: argparse.Namespace) -> None:
    found = vars(preprocessing(options))
    steps = {step: found[step] for step in ("scale", "mean", "std", "bgr", "nhwc")}
    model = preprocess(options.model, input_name=options.input, pixels=options.pixels, **steps)
    _write(model, options, options.model)


def _file_flags(parser: argparse.ArgumentParser, *models: str) -> None:
    for name in models:
        parser.add_argument(name, type=Path, metavar=f"{name.upper()}.onnx")
    parser.add_argument("-o", dest="result", type=Path, metavar="OUT.onnx", required=True)


def _write(model: onnx.ModelProto, options: argparse.Namespace, *sources: Path) -> None:
    check_output(options.result, *map(model_files, sources))
    gc.collect()  # The edited graphs are cycles, which hold a copy of the weights.
    save(model, options.result)
    if complaint := check(model):
        warn(f"{options.result} fails ONNX's checker: {complaint}")
    if not options.non_verbose:
        print(f"wrote {options.result}")
        for side, ports in (("input ", model.graph.input), ("output", model.graph.output)):
            for port in ports:
                print(f"  {side} {port.name}: {printable_type(port.type)}")
