"""Times each kernel call of a program; shows that as a table, or as a trace for Perfetto."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnc_wasm import targets
from onnc_wasm.codegen.emit import emit
from onnc_wasm.host import feeds
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import Array
from onnc_wasm.ir.primitives import Origin
from onnc_wasm.ir.program import Program
from onnc_wasm.tools.profile import engines

_NODES_SHOWN = 3


@dataclass(frozen=True)
class CallTime:
    """What a call takes in one run: the median over all runs, summed over a loop's iterations."""

    label: str
    origins: tuple[Origin, ...]
    iterations: int
    seconds: float
    flops: int | None  # None where the work depends on the data.


def time_calls(
    program: Program,
    inputs: Mapping[str, Array],
    *,
    engine: str = "wasmtime",
    variant: str | None = None,
    seconds: float = 2.0,
    at: Mapping[str, int] | None = None,
) -> list[CallTime]:
    """The calls that a run makes, in order. `variant` defaults to the engine's best.

    Each run starts from a state of zeros, which is empty unless `at` gives its sizes.
    """
    source, calls = emit(program, "model"), program.all_calls
    arrays = feeds.arrays(source.manifest, inputs)
    given = feeds.sizes(source.manifest, arrays)
    for size in source.manifest.state_sizes:
        given[size.name] = given[size.like] if size.like else (at or {}).get(size.name, size.low)
    variant = variant or engines.best_variant(engine)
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
    for (step, call), (nanoseconds, iterations) in zip(calls, each_run, strict=False):
        if iterations:
            flops = _evaluated(call.flops * int(iterations), given)
            times.append(
                CallTime(call.label, step.origins, int(iterations), nanoseconds / 1e9, flops)
            )
    return times


def _evaluated(flops: sizes.Size, given: Mapping[str, int]) -> int | None:
    symbols = set(sizes.symbols(flops))
    if not all(symbol.given for symbol in symbols):
        return None
    return sizes.evaluate(flops, {symbol: given[symbol.name] for symbol in symbols})


def table(times: Sequence[CallTime], top: int | None = None) -> str:
    """Every call in order, or the `top` slowest; then a sum for each kernel."""
    total = sum(time.seconds for time in times)
    shown = sorted(times, key=lambda time: -time.seconds)[:top] if top else times
    width = max((len(time.label) for time in shown), default=0)
    kernels: dict[str, list[CallTime]] = {}
    for time in sorted(times, key=lambda time: -time.seconds):
        kernels.setdefault(_kernel(time), []).append(time)

    def row(group: Sequence[CallTime], text: str) -> str:
        seconds, iterations = sum(t.seconds for t in group), sum(t.iterations for t in group)
        rate = _gigaflops(group)
        speed = f"{rate:8.1f}" if rate else " " * 8
        return f"{1e3 * seconds:9.3f} {seconds / (total or 1):6.1%} {speed} {iterations:6}  {text}"

    heading = f"{'ms':>9} {'share':>6} {'GFLOP/s':>8} {'calls':>6}  "
    by_time = sorted(kernels.items(), key=lambda item: -sum(time.seconds for time in item[1]))
    return "\n".join(
        [
            f"{heading}{'call':{width}}  nodes",
            *(row([time], f"{time.label:{width}}  {_nodes(time)}") for time in shown),
            "",
            f"{heading}kernel",
            *(row(group, kernel) for kernel, group in by_time),
            row(times, "all"),
        ]
    )


def chrome_trace(times: Sequence[CallTime]) -> str:
    """One typical run: each call lasts its median, with a loop's iterations taken together."""
    events, now = [], 0.0
    for time in times:
        details = {
            "nodes": [str(origin) for origin in time.origins],
            "calls": time.iterations,
            "GFLOP/s": _gigaflops([time]),
        }
        span = {"ph": "X", "ts": now, "dur": 1e6 * time.seconds, "pid": 1, "tid": 1}
        events.append({"name": time.label, "cat": _kernel(time), **span, "args": details})
        now += 1e6 * time.seconds
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})


def _gigaflops(times: Sequence[CallTime]) -> float | None:
    seconds = sum(time.seconds for time in times if time.flops is not None)
    return sum(time.flops or 0 for time in times) / seconds / 1e9 if seconds else None


def _kernel(time: CallTime) -> str:
    """A label without its sizes."""
    return re.split(r" \S*[x>]\d| \d+ x | \(| in |(?<=^map) ", time.label)[0]


def _nodes(time: CallTime) -> str:
    more = len(time.origins) - _NODES_SHOWN
    return ", ".join(map(str, time.origins[:_NODES_SHOWN])) + (f" +{more}" if more > 0 else "")
