"""Compiles one model, then prints the peak memory of this process or of clang, in bytes."""

import resource
import sys

import onnc_wasm
from benchmarks.machine import peak_resident_bytes


def main() -> None:
    model, folder = sys.argv[1:]
    onnc_wasm.build(model, folder)
    unit = 1 if sys.platform == "darwin" else 1024
    own, clang = (
        unit * resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    print(max(peak_resident_bytes() or own, clang))


if __name__ == "__main__":
    main()
