"""`onnc-wasm onnc`: the commands behind scripts/, tools/ and a build's bin/."""

import argparse
import functools
import shlex
from pathlib import Path

from onnc_wasm.cli.detect import add_decoder_flags, print_detections, settings
from onnc_wasm.cli.image_flags import add_fit_flags, add_image_flags, preprocessing
from onnc_wasm.cli.options import (
    Commands,
    add_binding_flags,
    add_command,
    bindings,
    named_size,
    positive_integer,
)
from onnc_wasm.detect import draw
from onnc_wasm.errors import Error
from onnc_wasm.formats.array_files import read_pb, write_tensor_file
from onnc_wasm.formats.images import read_image, write_image
from onnc_wasm.formats.pixels import frame_of, to_array
from onnc_wasm.host.command import ENGINES
from onnc_wasm.reader import Bindings
from onnc_wasm.support.atomic import check_output, write_file
from onnc_wasm.tools.onnc.modes import TARGET_OF_MODE, build_mode, run_mode
from onnc_wasm.tools.onnc.results import as_text, decode_result, read_result, reference_result
from onnc_wasm.tools.run.files import files_read

_RESULT_TYPES = ("float32", "float64", "float16", "int64", "int32", "int8", "uint8")


def register(commands: Commands) -> None:
    about = "the scripts and tools of ONNC's workflow"
    group = commands.add_parser("onnc", help=about, description=f"Run {about}.")
    tools = group.add_subparsers(title="tools", metavar="TOOL", required=True)
    tool = functools.partial(add_command, tools)

    parser = tool("build", _build, "compile a model into DIR/bin")
    parser.add_argument("mode", choices=TARGET_OF_MODE)
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument("folder", type=Path, nargs="?", metavar="DIR", help="default out-MODE")
    add_binding_flags(parser)

    parser = tool("run", _run, "run a build on a .tensor file")
    parser.add_argument("mode", choices=TARGET_OF_MODE)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("name", metavar="NAME", help="the model's file name, without .onnx")
    parser.add_argument("tensors", type=Path, metavar="IN.tensor")
    parser.add_argument("result", type=Path, nargs="?", default="result.numpy", metavar="OUT")
    parser.add_argument("--engine", choices=ENGINES, default=ENGINES[0], help="for ssvm")
    meaning = "a size that varies, where the tensors' lengths do not tell it"
    parser.add_argument(
        "--dim", type=named_size, action="append", default=[], metavar="NAME=N", help=meaning
    )

    parser = tool("pb2t", _pb2t, "put ONNX tensors, one for each input, into a .tensor file")
    parser.add_argument("sources", type=Path, nargs="+", metavar="IN.pb")
    parser.add_argument("tensors", type=Path, metavar="OUT.tensor")

    parser = tool("jpg2t", _jpg2t, "turn an image into a .tensor file of float32")
    parser.add_argument("image", type=Path, metavar="IN.jpg")
    parser.add_argument("tensors", type=Path, metavar="OUT.tensor")
    for side in ("width", "height"):
        parser.add_argument(side, type=positive_integer, nargs="?", metavar=side.upper())
    parser.add_argument("--grey", "--gray", action="store_true", help="one channel, not three")
    add_image_flags(parser, "corner")

    parser = tool("numpy2text", _numpy2text, "write a result as text, one value a line")
    parser.add_argument("result", type=Path, metavar="OUT")
    parser.add_argument("text", type=Path, metavar="OUT.txt")
    parser.add_argument("--dtype", choices=_RESULT_TYPES, default=_RESULT_TYPES[0])

    parser = tool("onnxruntime", _onnxruntime, "write onnxruntime's first output as text")
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument("tensors", type=Path, metavar="IN.tensor")
    parser.add_argument("text", type=Path, metavar="OUT.txt")
    add_binding_flags(parser)

    parser = tool("detection", _detection, "draw a detector's result on its photo")
    parser.add_argument("result", type=Path, metavar="OUT")
    parser.add_argument("image", type=Path, metavar="IN.jpg")
    parser.add_argument("file", type=Path, metavar="OUT.jpg")
    parser.add_argument("--build", type=Path, metavar="DIR/bin", help="what gave the result")
    add_fit_flags(parser.add_argument_group("the flag that jpg2t was given"), "corner")
    add_decoder_flags(parser)


def _build(options: argparse.Namespace) -> None:
    folder = options.folder or Path(f"out-{options.mode}")
    build_mode(options.mode, options.model, folder, Bindings(**bindings(options)))
    words = shlex.join([options.mode, str(folder), options.model.stem])
    print(f"Built {folder / 'bin'}. To run it: run.sh {words} IN.tensor")


def _run(options: argparse.Namespace) -> None:
    files = options.tensors, options.result
    run_mode(options.mode, options.folder, options.name, *files, options.engine, dict(options.dim))


def _pb2t(options: argparse.Namespace) -> None:
    if options.tensors.suffix == ".pb":  # As when the last argument of `pb2t *.pb` is forgotten.
        raise Error(f"{options.tensors}: the last argument is the .tensor file to write")
    check_output(options.tensors, options.sources)
    write_tensor_file(options.tensors, [read_pb(path)[1] for path in options.sources])


def _jpg2t(options: argparse.Namespace) -> None:
    check_output(options.tensors, [options.image])
    image, steps = read_image(options.image), preprocessing(options)
    channels, plane = 1 if options.grey else 3, (options.height, options.width)
    shape = (*plane, channels) if steps.nhwc else (channels, *plane)
    frame = frame_of(shape, image.size, bool(steps.nhwc))
    write_tensor_file(options.tensors, [to_array(image, frame, steps)])


def _numpy2text(options: argparse.Namespace) -> None:
    check_output(options.text, [options.result])
    values = read_result(options.result, options.dtype)
    write_file(options.text, as_text(values))
    print(values.size)


def _onnxruntime(options: argparse.Namespace) -> None:
    check_output(options.text, [options.tensors], files_read(options.model))
    values = reference_result(options.model, options.tensors, Bindings(**bindings(options)))
    write_file(options.text, as_text(values))


def _detection(options: argparse.Namespace) -> None:
    image = read_image(options.image)
    detections = decode_result(options.result, image, settings(options), options.build)
    built = files_read(options.build) if options.build else ()
    check_output(options.file, [options.result, options.image, options.labels], built)
    write_image(options.file, draw(image, detections))
    print_detections(detections)
