"""Builds published files with no flags, and holds each against onnxruntime at three sizes."""

import argparse
import sys
import tempfile
from pathlib import Path

import onnc_wasm
from models.published.catalogue import PUBLISHED, Published, path
from onnc_wasm.reader import Bindings, read_sound_proto
from onnc_wasm.tools.verify.trial import Candidate


def agrees(file: Path, published: Published) -> bool:
    """As `verify` judges: on a difference, the graph in float64 decides."""
    subject, verdicts = Candidate(read_sound_proto(file, ()), Bindings(), "wasm", None), []
    with tempfile.TemporaryDirectory() as folder:
        onnc_wasm.build(file, folder)
        with onnc_wasm.load(folder) as model:
            for sizes, feeds in zip(published.sizes, published.feeds(), strict=True):
                ours, expected = model.run(feeds), subject.expected(feeds, subject.outputs)
                found = [
                    published.judge(ours[name], expected.values[name])
                    if published.judge
                    else expected.compare(name, ours)
                    for name in subject.outputs
                ]
                worst = max(found, key=lambda each: (not each.agrees, each.error))
                verdicts.append(worst.agrees)
                print(f"  {sizes}: {'agrees' if worst.agrees else 'DIFFERS'}, {worst.detail}")
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models.published", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PUBLISHED))
    parser.add_argument("--make-only", action="store_true", help="make the files, and stop")
    options = parser.parse_args()
    if unknown := set(options.names) - set(PUBLISHED):
        parser.error(f"there is no model named {min(unknown)!r}")
    failed = []
    for name in options.names or PUBLISHED:
        print(name, flush=True)
        try:
            file = path(name)
            if not (options.make_only or agrees(file, PUBLISHED[name])):
                failed.append(name)
        except (onnc_wasm.Error, ImportError, OSError) as error:
            print(f"  error: {error}")
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
