"""Takes a model as far through the compiler as it goes, and reports what was found."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral

import onnx
from numpy.typing import ArrayLike

from onnc_wasm.compiler import name_of, program_of
from onnc_wasm.errors import Error
from onnc_wasm.ir.program import Graph, Program
from onnc_wasm.ir.sizes import LARGEST, Size, Symbol
from onnc_wasm.ir.view import View
from onnc_wasm.limits import LOOP_LIMIT
from onnc_wasm.lower.graphs import refuse_unsupported
from onnc_wasm.lower.options import Options
from onnc_wasm.lower.translate import Observer, translate
from onnc_wasm.reader import Bindings, ModelSource, read_proto
from onnc_wasm.reader.bindings import Extent
from onnc_wasm.reader.convert import bind, main_graph
from onnc_wasm.reader.files import naming
from onnc_wasm.reader.model import OnnxGraph, domain_of
from onnc_wasm.support import progress
from onnc_wasm.tools.inspection import plans
from onnc_wasm.tools.inspection.nodes import Listing, Values, of_tensor
from onnc_wasm.tools.inspection.records import Node, Operator, Plan, Report, Value


def inspect(
    model: ModelSource,
    *,
    dims: Mapping[str, Extent] | None = None,
    shapes: Mapping[str, Sequence[Extent]] | None = None,
    consts: Mapping[str, ArrayLike] | None = None,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, str] | None = None,
    last: Sequence[str] | None = None,
    loop_limit: int = LOOP_LIMIT,
    winograd: bool = True,
    optimize: bool = True,
    weights: str | None = None,
    products: str | None = None,
    at: Mapping[str, int] | None = None,
) -> Report:
    """Takes `build`'s options. A model that cannot be built has `problems` and no `plan`.

    `at` gives values to sizes that vary, for the figures alone.
    """
    bindings, values = Bindings(dims or {}, shapes or {}, consts or {}, outputs or ()), Values()
    bindings = replace(bindings, state=state or {}, last=last or ())
    options = Options(
        optimize=optimize,
        winograd=winograd,
        loop_limit=loop_limit,
        weights=weights,
        products=products,
    )
    progress.report("reading the model")
    proto = read_proto(model)
    with naming(model):
        graph = main_graph(proto, bindings)
    attempt = _Attempt(values.observe)
    attempt.make(proto, graph, bindings, options)
    program = attempt.program
    if program is None:
        values.infer(proto)

    inputs = {name: attempt.inputs.get(name) or values.declared(name) for name in graph.inputs}
    listing = Listing(graph, inputs, values)
    chosen = _chosen(attempt.symbols, at or {}) if attempt.symbols or program else {}
    every = chosen | (_state_sizes(program.graph, chosen) if program else {})
    plan = None if program is None else plans.describe(program, listing.nodes, every)
    cut = {name: of_tensor(name, program.graph.outputs[name]) for name in bindings.last if program}
    checks = program.graph.versions[-1].checks if program else []
    if failed := next((check for check in checks if not check.holds(every)), None):
        node = failed.subject.node if failed.subject else "the model"
        attempt.notes.append(f"a run at the sizes of these figures fails: {node} cannot take them")
    return Report(
        name=name_of(model),
        producer=f"{proto.producer_name} {proto.producer_version}".strip(),
        opsets={domain_of(each.domain) or "ai.onnx": each.version for each in proto.opset_import},
        inputs=tuple(inputs.values()),
        outputs=tuple(cut.get(value.name, value) for value in listing.outputs),
        ranges={symbol.name: (symbol.low, symbol.high) for symbol in attempt.symbols},
        unbound=tuple(symbol.name for symbol in attempt.symbols if symbol.high == LARGEST),
        operators=_operators(listing.nodes),
        nodes=_with_calls(listing.nodes, plan),
        parameters=sum(array.size for array in listing.weights),
        weight_bytes=sum(array.nbytes for array in listing.weights),
        notes=tuple(attempt.notes),
        problems=tuple(attempt.problems),
        plan=plan,
        at=chosen,
        state=attempt.state,
    )


def _chosen(symbols: Sequence[Symbol], at: Mapping[str, int]) -> dict[str, int]:
    """A size that `at` leaves out is as the first of its name, or else largest or typical."""
    known = {symbol.name: symbol for symbol in symbols}
    for name, size in at.items():
        if name not in known:
            choice = ", ".join(map(repr, known)) or "none"
            raise Error(f"no size that varies is named {name!r}; the model has {choice}")
        low, high = known[name].low, known[name].high
        if not isinstance(size, Integral) or not low <= int(size) <= high:
            raise Error(f"size {name!r} must be a whole number in {low}..{high}, not {size!r}")
    chosen = {}
    for symbol in symbols:
        first = known.get(symbol.like or symbol.name, symbol)
        usual = first.nominal if first.high == LARGEST else first.high
        chosen[symbol.name] = int(at.get(symbol.name, at.get(first.name, usual)))
    return chosen


def _state_sizes(graph: Graph, chosen: Mapping[str, int]) -> dict[str, int]:
    """Those that are no choice: one that follows an input's, and room with none to spare."""
    found = {
        s.name: chosen[s.like or s.name]
        for s in graph.state_symbols
        if (s.like or s.name) in chosen
    }
    for pair in graph.state.pairs if graph.state else ():
        if pair.room:
            shape = [n if isinstance(n, int) else found[n.name] for n in pair.shape]
            found[pair.room.name] = math.prod(shape) if pair.axis is None else shape[pair.axis]
    return found


@dataclass
class _Attempt:
    """What compiling finds out, up to where it stops."""

    observer: Observer
    inputs: dict[str, Value] = field(default_factory=dict)
    symbols: list[Symbol] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    state: dict[str, str] = field(default_factory=dict)
    program: Program | None = None

    def make(
        self, proto: onnx.ModelProto, graph: OnnxGraph, bindings: Bindings, options: Options
    ) -> None:
        """A build stops at its first refusal; this finds the two common ones side by side."""
        try:
            refuse_unsupported(graph)
        except Error as error:
            self.problems.append(str(error))
        try:
            model = bind(proto, graph, bindings)
            views = {name: View.empty(x.dtype, x.shape) for name, x in model.inputs.items()}
            self._describe(views, model.notes)
            self.state = {output: name for name, output in model.ties.items()}
            if not self.problems:
                self.program = program_of(translate(model, options, self.observer), options)
                self._describe(_with_state(self.program.graph), self.program.graph.notes)
        except Error as error:
            self.problems.append(str(error))

    def _describe(self, inputs: Mapping[str, View], notes: Sequence[str]) -> None:
        self.inputs = {name: of_tensor(name, view) for name, view in inputs.items()}
        symbols = (s for view in inputs.values() for s in sorted(view.symbols, key=str))
        self.symbols, self.notes = list(dict.fromkeys(symbols)), list(notes)


def _with_state(graph: Graph) -> dict[str, View]:
    """The inputs, and the state as inputs. A size that follows an input's goes by that name."""
    fed = {symbol.name: symbol for symbol in graph.given_symbols}

    def size(axis: int | Symbol) -> Size:
        return axis if isinstance(axis, int) else fed.get(axis.like or "", axis).size

    pairs = graph.state.pairs if graph.state else ()
    return graph.inputs | {p.input: View.empty(p.past.dtype, map(size, p.shape)) for p in pairs}


def _operators(nodes: Sequence[Node]) -> tuple[Operator, ...]:
    counts = Counter((node.operator, node.supported) for node in nodes).most_common()
    return tuple(Operator(name, count, supported) for (name, supported), count in counts)


def _with_calls(nodes: Sequence[Node], plan: Plan | None) -> tuple[Node, ...]:
    calls = defaultdict(list)
    for number, call in enumerate(plan.calls if plan else ()):
        for index in call.nodes:
            calls[index].append(number)
    return tuple(replace(node, calls=tuple(calls[index])) for index, node in enumerate(nodes))
