"""The flags that say how an image becomes a tensor."""

import argparse
import dataclasses

from onnc_wasm.cli.options import divisors, number, numbers
from onnc_wasm.formats.pixels import IMAGENET, Fit, Preprocessing

_FITS: dict[Fit, str] = {
    "resize": "stretch the image to the input's size",
    "crop": "scale it to cover the input, and keep the middle",
    "letterbox": "scale it to lie within the input, with a border",
    "corner": "keep its scale, and cut or fill from the top left corner",
}


def add_fit_flags(parser: "argparse._ActionsContainer", default: Fit | None) -> None:
    """Sets `options.fit`, or leaves it None. `default` is only for the help."""
    fits = parser.add_mutually_exclusive_group()
    for fit, meaning in _FITS.items():
        remark = " (default)" if fit == default else ""
        fits.add_argument(
            f"--{fit}", dest="fit", action="store_const", const=fit, help=meaning + remark
        )


def add_image_flags(parser: argparse.ArgumentParser, default: Fit) -> None:
    group = parser.add_argument_group(
        "images", "Each value becomes (pixel * scale - mean) / std, from RGB pixels in 0-255."
    )
    flag = group.add_argument
    flag(
        "--imagenet",
        action="store_true",
        help="crop the middle 224/256, scale by 1/255, and use ImageNet's mean and deviation",
    )
    add_fit_flags(group, default)
    flag("--fill", type=number, metavar="PIXEL", help="the border's value, in 0-255")
    flag("--scale", type=number, metavar="N", help="such as 1/255")
    flag("--mean", type=numbers, metavar="A,B,C", help="one value, or one for each channel")
    flag("--std", type=divisors, metavar="A,B,C", help="the deviation, likewise")
    flag("--bgr", action="store_const", const=True, help="blue first")
    layouts = group.add_mutually_exclusive_group().add_argument
    layouts("--nhwc", action="store_const", const=True, help="channels last")
    layouts("--nchw", dest="nhwc", action="store_const", const=False, help="channels first")
    parser.set_defaults(usual_fit=default)


def preprocessing(options: argparse.Namespace) -> Preprocessing:
    """The preset or the defaults, overridden by each flag that was given."""
    base = IMAGENET if options.imagenet else Preprocessing(options.usual_fit)
    flags = {field.name: getattr(options, field.name, None) for field in dataclasses.fields(base)}
    given = {name: value for name, value in flags.items() if value is not None}
    return dataclasses.replace(base, **given)
