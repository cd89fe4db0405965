"""What a model is timed under: its inputs, and the other load on the machine."""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from onnc_wasm.artifact.manifest import Manifest
from onnc_wasm.formats.pixels import Preprocessing
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.ir.primitives import Require
from onnc_wasm.reader import Bindings
from onnc_wasm.tools.run.inputs import read_inputs
from onnc_wasm.tools.run.sizing import at_sizes, candidates, first_accepted
from onnc_wasm.tools.run.slots import compiled_slots

# Long enough to span many of the scheduler's time slices.
_PROBE_SECONDS = 0.15
_MIN_CPU_FRACTION = 0.8

_Result = TypeVar("_Result")


def time_workload(
    manifest: Manifest,
    files: Sequence[str],
    sizes: Bindings,
    checks: Sequence[Require],
    measure: Callable[[dict[str, Array]], _Result],
) -> _Result:
    """Measures on the files, with seeded values for the rest.

    A size that is not settled is at its largest, or if it is open, near its typical value.
    """
    slots = compiled_slots(manifest, sizes)
    given = read_inputs(files, slots, Preprocessing())
    chosen = {
        name: extent
        for port, slot in zip(manifest.inputs, slots, strict=True)
        for name, extent in zip(port.shape, slot.shape or (), strict=False)
        if isinstance(name, str) and isinstance(extent, int)
    }
    chosen |= {name: size for name, size in sizes.dims.items() if isinstance(size, int)}
    tries = candidates(at_sizes(manifest, chosen), given, seed=0, run=0, checks=checks)
    advice = "name files of inputs, or give sizes with --at NAME=N"
    return first_accepted((given | seeded for seeded in tries), measure, advice)


@contextlib.contextmanager
def warning_if_busy(warn: Callable[[str], None], threads: int = 1) -> Iterator[None]:
    """Probes the machine before and after the timing that it encloses."""
    before = cpu_fraction(threads)
    yield
    fraction = (before + cpu_fraction(threads)) / 2
    if fraction < _MIN_CPU_FRACTION:
        warn(
            f"the machine is busy: a thread got only {fraction:.0%} of a processor,"
            " so these times may be too long"
        )


def cpu_fraction(threads: int) -> float:
    """The part of the time for which so many threads get to run.

    The load average would lag by a minute, and knows nothing of a container's quota.
    """
    threads = min(threads, os.cpu_count() or 1)
    block, start, used = bytes(1 << 18), time.perf_counter(), time.process_time()

    def spin() -> None:
        while time.perf_counter() < start + _PROBE_SECONDS:
            hashlib.sha256(block)  # This lets go of the interpreter's lock.

    with ThreadPoolExecutor(threads) as pool:
        for _ in range(threads):
            pool.submit(spin)
    return (time.process_time() - used) / (time.perf_counter() - start) / threads
