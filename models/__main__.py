"""`python -m models NAME...` puts models into models/built/ and prints their paths."""

import argparse
import sys

from models import NAMES, path
from onnc_wasm import Error


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models", description=__doc__)
    parser.add_argument(
        "names", nargs="+", choices=[*NAMES, "all"], metavar="NAME", help=", ".join([*NAMES, "all"])
    )
    parser.add_argument("--rebuild", action="store_true", help="replace a file that is there")
    options = parser.parse_args()
    try:
        for name in NAMES if "all" in options.names else options.names:
            print(path(name, rebuild=options.rebuild), flush=True)
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
