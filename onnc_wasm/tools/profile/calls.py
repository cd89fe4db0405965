"""Times each kernel call of a program."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnc_wasm import targets
from onnc_wasm.artifact.variants import FOR_JAVASCRIPT, FOR_WASMTIME
from onnc_wasm.codegen.emit import emit
from onnc_wasm.host import feeds
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.ir.primitives import Origin
from onnc_wasm.ir.program import Program
from onnc_wasm.tools.profile import engines


@dataclass(frozen=True)
class CallTime:
    """What one call takes in one run: the median over all runs, summed over a loop's turns."""

    label: str
    origins: tuple[Origin, ...]
    turns: int
    seconds: float
    flops: int | None  # None where the work depends on the data.


def time_calls(
    program: Program,
    inputs: Mapping[str, Array],
    *,
    engine: str = "wasmtime",
    variant: str | None = None,
    seconds: float = 2.0,
) -> list[CallTime]:
    """The calls that a run makes, in order. `variant` defaults to the engine's best."""
    source, calls = emit(program, "model"), program.calls
    arrays = feeds.arrays(source.manifest, inputs)
    given = feeds.sizes(source.manifest, arrays)
    variant = variant or (FOR_JAVASCRIPT if engine == "node" else FOR_WASMTIME)[0]
    job = engines.Job(
        targets.module(source, variant=variant, defines=[f"ONNC_TALLIES={max(len(calls), 1)}"]),
        source.weights,
        [given[size.name] for size in source.manifest.dimensions if size.name in given],
        [array.tobytes() for array in arrays],
        len(calls),
        seconds,
    )
    # The differences leave out the setup and the first run, in which V8 has yet to optimise.
    each_run = np.median(np.diff(engines.tallies(job, engine), axis=0), axis=0)
    times = []
    for (step, call), (nanoseconds, turns) in zip(calls, each_run, strict=False):
        if turns:
            flops = _evaluated(call.flops * int(turns), given)
            times.append(CallTime(call.label, step.origins, int(turns), nanoseconds / 1e9, flops))
    return times


def _evaluated(flops: sizes.Size, given: Mapping[str, int]) -> int | None:
    symbols = set(sizes.symbols(flops))
    if not all(symbol.given for symbol in symbols):
        return None
    return sizes.evaluate(flops, {symbol: given[symbol.name] for symbol in symbols})
