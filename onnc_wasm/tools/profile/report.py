"""A profile as a table, and as a trace for chrome://tracing or Perfetto."""

import json
import re
from collections.abc import Sequence

from onnc_wasm.tools.profile.calls import CallTime

_NODES_SHOWN = 3


def table(times: Sequence[CallTime], top: int | None = None) -> str:
    """Every call in order, or the `top` slowest; then a sum for each kernel."""
    total = sum(time.seconds for time in times)
    shown = sorted(times, key=lambda time: -time.seconds)[:top] if top else times
    width = max((len(time.label) for time in shown), default=0)
    kernels: dict[str, list[CallTime]] = {}
    for time in sorted(times, key=lambda time: -time.seconds):
        kernels.setdefault(_kernel(time), []).append(time)

    def row(group: Sequence[CallTime], text: str) -> str:
        seconds, turns = sum(t.seconds for t in group), sum(t.turns for t in group)
        rate = _gigaflops(group)
        speed = f"{rate:8.1f}" if rate else " " * 8
        return f"{1e3 * seconds:9.3f} {seconds / (total or 1):6.1%} {speed} {turns:6}  {text}"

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
    """One typical run: each call lasts its median, with a loop's turns taken together."""
    events, now = [], 0.0
    for time in times:
        details = {
            "nodes": [str(origin) for origin in time.origins],
            "calls": time.turns,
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
