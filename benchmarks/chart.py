"""The chart of one-thread speed, as SVG."""

import io

import matplotlib
from matplotlib.figure import Figure

from benchmarks.cases import LANGUAGE
from benchmarks.quantities import speed_up
from benchmarks.results import Results

_BARS = {
    "node": ("onnc-wasm in Node", "#1f5fa8"),
    "wasmtime": ("onnc-wasm in wasmtime", "#8fbce6"),
    "native": ("native onnxruntime", "#c4c4c4"),
}
_BAR_HEIGHT = 0.27


def svg(results: Results) -> str:
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "onnc-wasm"}):
        text = io.StringIO()
        draw(results).savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def draw(results: Results) -> Figure:
    # A language model's bar would dwarf all others.
    shown = ((case, figures) for case, figures in results.figures.items() if case not in LANGUAGE)
    cases = {case: figures for case, figures in shown if "ms.peer" in figures}
    figure = Figure(figsize=(8, 1.1 + 0.45 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for index, (contender, (label, colour)) in enumerate(_BARS.items()):
        speeds = {
            row + (index - 1) * _BAR_HEIGHT: speed
            for row, figures in enumerate(cases.values())
            if (speed := speed_up(contender).of(figures))
        }
        if speeds:
            bars = axes.barh([*speeds], [*speeds.values()], _BAR_HEIGHT, label=label, color=colour)
            axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=7)
    axes.axvline(1, color="#b3261e", linewidth=1, label="onnxruntime-web")
    axes.set_yticks(range(len(cases)), list(cases))
    axes.set_ylim(len(cases) - 0.4, -0.6)
    axes.set_xlabel("Speed on one thread, relative to onnxruntime-web (more is faster)")
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=8)
    return figure
