"""Argument types for numbers as people type them."""

import argparse
import math


def number(text: str) -> float:
    """A decimal or a ratio of two, such as 1/127.5."""
    try:
        top, slash, bottom = text.partition("/")
        value = float(top) / float(bottom if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number")
    return value


def numbers(text: str) -> tuple[float, ...]:
    return tuple(map(number, text.strip("[]()").replace(",", " ").split() or [text]))


def fraction(text: str) -> float:
    if not 0 <= (value := number(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 1")
    return value


def positive_integer(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def divisors(text: str) -> tuple[float, ...]:
    if 0 in (values := numbers(text)):
        raise argparse.ArgumentTypeError("a deviation cannot be 0")
    return values
