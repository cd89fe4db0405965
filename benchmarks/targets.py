"""The project's targets, and whether a run meets them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks import quantities as q
from benchmarks.cases import (
    CLASSIC,
    CONVOLUTIONAL,
    FORESTS,
    IN_INT16,
    LANGUAGE,
    MOBILE,
    OPEN,
    PRODUCT_BOUND,
    QUANTISED,
    SPEECH,
    THREADED,
)
from benchmarks.quantities import Quantity, speed_up
from benchmarks.results import Results


@dataclass(frozen=True)
class Target:
    title: str
    quantity: Quantity
    cases: Sequence[str]
    bound: float
    summarise: Callable[[list[float]], float]
    is_floor: bool

    def row(self, results: Results) -> list[str] | None:
        """Title, result, target and verdict; or None where the run did not measure it."""
        found = (self.quantity.of(results.figures.get(case, {})) for case in self.cases)
        values = [value for value in found if value is not None]
        if not values:
            return None
        result = self.summarise(values)
        if len(values) < len(self.cases):
            verdict = f"only {len(values)} of {len(self.cases)} measured"
        elif result >= self.bound if self.is_floor else result <= self.bound:
            verdict = "met"
        else:
            verdict = "**missed**"
        target = f"{'≥' if self.is_floor else '≤'} {self.bound:g}{self.quantity.unit}"
        return [self.title, self.quantity.show(result), target, verdict]


def _mean_over(title: str, quantity: Quantity, cases: Sequence[str], bound: float) -> Target:
    return Target(f"{title}, geometric mean", quantity, cases, bound, geometric_mean, True)


def _each_over(title: str, quantity: Quantity, cases: Sequence[str], bound: float) -> Target:
    return Target(title, quantity, cases, bound, min, True)


def _each_under(title: str, quantity: Quantity, cases: Sequence[str], bound: float) -> Target:
    return Target(title, quantity, cases, bound, max, False)


_NODE = speed_up("node")
_OVER_TWIN = Quantity("ms.node", "ms.twin")
_THREAD_GAIN = speed_up("node-2", "node")
_SLOW = [name for name in THREADED if name != "shufflenet"]

TARGETS = (
    _mean_over("One thread in Node", _NODE, CLASSIC, 3.5),
    _each_over("One thread in Node, worst model", _NODE, CLASSIC, 1.4),
    _each_over("One thread in Node, ResNet-18", _NODE, ["resnet18"], 2.7),
    _mean_over("SIMD128 module in Node", speed_up("simd128"), CLASSIC, 1.6),
    _mean_over("wasmtime", speed_up("wasmtime"), CLASSIC, 2.6),
    _each_over("wasmtime, worst model", speed_up("wasmtime"), CLASSIC, 1.8),
    _mean_over("Two threads over our one, nets over 10 ms", _THREAD_GAIN, _SLOW, 1.75),
    _each_over("Two threads over our one, worst of those", _THREAD_GAIN, _SLOW, 1.5),
    _mean_over("Two threads against the peer's two", speed_up("node-2", "peer-2"), CLASSIC, 2),
    _mean_over("Today's convolutional nets", _NODE, CONVOLUTIONAL, 3.2),
    _each_over("Today's convolutional nets, worst", _NODE, CONVOLUTIONAL, 2.6),
    _mean_over("Product-bound nets", _NODE, PRODUCT_BOUND, 2.3),
    _each_over("Product-bound nets, worst", _NODE, PRODUCT_BOUND, 2.1),
    _mean_over("Product-bound nets with 16-bit products", _NODE, IN_INT16, 3),
    _mean_over("Native over native onnxruntime, convolutional", q.NATIVE_SPEED, CONVOLUTIONAL, 1.2),
    _mean_over("Native over native onnxruntime, products", q.NATIVE_SPEED, PRODUCT_BOUND, 0.95),
    *(_each_over(name, _NODE, [name], 1.8) for name in MOBILE),
    _each_over("MiniLM, 128 tokens", _NODE, ["minilm"], 1.6),
    _each_under("MiniLM, time with run-time sizes over fixed", _OVER_TWIN, ["minilm"], 1.1),
    _each_under("Time with open sizes over fixed", _OVER_TWIN, OPEN, 1.05),
    _each_under("Arena with open sizes over fixed", q.ARENA_OVER_TWIN, OPEN, 1.25),
    _each_over("silero-vad, one chunk", _NODE, ["silero-vad"], 3),
    _mean_over("Forests on 1,000 rows", _NODE, FORESTS, 3),
    _mean_over("int8 files", _NODE, QUANTISED, 1.25),
    _each_over("int8 files, worst model", _NODE, QUANTISED, 1),
    _mean_over("int8 over our own float", speed_up("node", "twin"), QUANTISED, 1.5),
    _each_over("int8 over our own float, worst model", speed_up("node", "twin"), QUANTISED, 1.1),
    _each_over(
        "SmolLM2 at 4 bits, a token", _NODE, ["smollm2-q4-token", "smollm2-genai-q4-token"], 30
    ),
    _each_over(
        "SmolLM2 at 4 bits, a prompt", _NODE, ["smollm2-q4-prompt", "smollm2-genai-q4-prompt"], 3.5
    ),
    _each_over(
        "SmolLM2 in float32, a token", _NODE, ["smollm2-f32-token", "smollm2-genai-f32-token"], 2.2
    ),
    _each_over("SmolLM2 in int8, a token", _NODE, ["smollm2-int8-token"], 6),
    _each_under("A token at position 1,000 over 32", _OVER_TWIN, ["smollm2-q4-late-token"], 1.5),
    _each_over("Whisper's encoder", _NODE, ["whisper-encoder", "whisper-encoder-int8"], 2.1),
    _each_over("Whisper, a step", _NODE, ["whisper-decoder", "whisper-decoder-int8"], 2.3),
    _each_over("Voices", _NODE, ["piper", "kokoro", "kokoro-int8"], 3),
    _each_under("`.weight` over its file, worst model", q.WEIGHT_SHARE, LANGUAGE + SPEECH, 1.05),
    _each_under("First result over the peer's, worst model", q.START_SHARE, CLASSIC, 0.5),
    _each_under("First result over the peer's, mnist-8", q.START_SHARE, ["mnist-8"], 0.1),
    _each_under("Peak memory over the peer's, ResNet-50", q.MEMORY_SHARE, ["resnet50"], 0.6),
    _each_under("Arena over the largest live sum, worst model", q.ARENA_SHARE, CLASSIC, 1.15),
    _each_under("`.wasm` of ResNet-50", q.WASM_SIZE, ["resnet50"], 100),
    _each_under("`.weight` of ResNet-50 over its ONNX file", q.WEIGHT_SHARE, ["resnet50"], 1.05),
    _each_under("Compiling ResNet-50", q.COMPILE_TIME, ["resnet50"], 15),
    _each_under("Compile time at ten times the nodes", q.TIME_GROWTH, ["nodes"], 12),
    _each_under("Compile memory at ten times the nodes", q.MEMORY_GROWTH, ["nodes"], 12),
    _each_under("Compile time at ten times the weights", q.TIME_GROWTH, ["weights"], 12),
    _each_under("Compile memory at ten times the weights", q.MEMORY_GROWTH, ["weights"], 12),
)
