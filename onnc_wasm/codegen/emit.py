"""From a planned program to a Source."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import jinja2
import numpy as np

from onnc_wasm.artifact import weight_file
from onnc_wasm.artifact.manifest import STRING_TYPE, Dimension, Manifest, Port, Source, Tie
from onnc_wasm.codegen import expressions, nests
from onnc_wasm.codegen.names import Names
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Routine
from onnc_wasm.ir.primitives import Step
from onnc_wasm.ir.program import Graph, Program, TiedPair
from onnc_wasm.ir.sizes import Shape, Symbol
from onnc_wasm.ir.view import View
from onnc_wasm.plan.placement import aligned
from onnc_wasm.support import templates

_PortShape: TypeAlias = tuple[int | Symbol, ...]


def emit(program: Program, name: str) -> Source:
    names, calls = Names(program), program.all_calls
    kernels = [part.kernel for _, call in calls for part in call.parts]
    routines = [kernel for kernel in kernels if isinstance(kernel, Routine)]
    ports = _Ports(program.graph)
    for symbol in ports.dimensions:
        names.number(symbol)
    places = (program.arena | program.fallback_arena).values()

    weights = weight_file.seal(_payload(program))
    template = _environment().get_template("model.c.jinja")
    code = template.render(
        program=program,
        names=names,
        calls={step: index for index, (step, _) in enumerate(calls)},
        headers=dict.fromkeys(routine.header for routine in routines),
        definitions=dict.fromkeys(text for routine in routines for text in routine.definitions),
        axes=ports.axes,
        input_shapes=ports.inputs,
        output_shapes=ports.outputs,
        public=ports.dimensions,
        region_count=1 + max([len(program.input_regions) - 1, 0, *(p.region or 0 for p in places)]),
        weight_header=weights[0],
    )
    needs_libm = any(map(expressions.needs_libm, names.formulas_named)) or any(
        r.needs_libm for r in routines
    )
    room = program.memory_bytes, program.scratch_bytes
    manifest, reproducible = describe(program, name), program.graph.reproducible
    return Source(manifest, code, needs_libm, weights, *room, reproducible)


def describe(program: Program, name: str) -> Manifest:
    graph, ports = program.graph, _Ports(program.graph)

    def described(
        views: dict[str, View], shapes: dict[str, _PortShape], labels: dict[str, tuple[str, ...]]
    ) -> Iterator[Port]:
        for port, view in views.items():
            shape = tuple(n if isinstance(n, int) else n.name for n in shapes[port])
            dtype = STRING_TYPE if port in graph.string_ports else view.dtype.name
            yield Port(port, dtype, shape, labels.get(port), ports.ranks.get(port))

    return Manifest(
        name,
        tuple(described(graph.inputs, ports.inputs, {})),
        tuple(described(graph.outputs, ports.outputs, graph.labels)),
        tuple(map(_dimension, ports.dimensions)),
        weight_bytes=program.weight_bytes,
        arena_bytes=program.arena_bytes,
        is_random=program.is_random,
        is_open=graph.is_open,
        words=graph.words if graph.string_ports else (),
        state=tuple(map(_tie, graph.state.pairs if graph.state else ())),
        can_truncate=bool(graph.state and graph.state.can_truncate),
    )


def _tie(pair: TiedPair) -> Tie:
    shape = tuple(n if isinstance(n, int) else n.name for n in pair.shape)
    room = pair.room.name if pair.room and pair.axis is not None else None
    return Tie(pair.input, pair.output, pair.past.dtype.name, shape, pair.axis, room, pair.is_cache)


def _dimension(symbol: Symbol) -> Dimension:
    typical = symbol.nominal if symbol.given and symbol.high == sizes.LARGEST else None
    return Dimension(symbol.name, symbol.low, symbol.high, symbol.like, typical)


class _Ports:
    """The shapes of the inputs and outputs, with one symbol for each axis that varies."""

    def __init__(self, graph: Graph) -> None:
        versions = graph.versions
        given = zip(*(version.given_symbols for version in versions), strict=True)
        # By the size that the axis has in each version.
        self.axes: dict[Shape, Symbol] = {tuple(s.size for s in each): each[0] for each in given}
        self._given, self._state = len(self.axes), graph.state_symbols
        self.inputs = self._shapes([version.inputs for version in versions])
        self.outputs = self._shapes([version.outputs for version in versions])
        self.ranks: dict[str, str] = {}  # The dimension for each output whose rank varies.
        for name in graph.outputs:
            ranks = tuple(each.ranks.get(name, each.outputs[name].rank) for each in versions)
            if isinstance(rank := self._axis(f"{name}.rank", ranks), Symbol):
                self.ranks[name] = rank.name

    @property
    def dimensions(self) -> list[Symbol]:
        """In the order of the table of sizes."""
        axes = list(self.axes.values())
        return [*axes[: self._given], *self._state, *axes[self._given :]]

    def _shapes(self, versions: list[dict[str, View]]) -> dict[str, _PortShape]:
        shapes = {}
        for name in versions[0]:
            rank = max(views[name].rank for views in versions)
            padded = ((1,) * (rank - views[name].rank) + views[name].shape for views in versions)
            axes = enumerate(zip(*padded, strict=True))
            shapes[name] = tuple(self._axis(f"{name}.{axis}", extents) for axis, extents in axes)
        return shapes

    def _axis(self, label: str, extents: Shape) -> int | Symbol:
        if isinstance(extents[0], int) and len(set(extents)) == 1:
            return extents[0]
        if extents not in self.axes:
            while any(symbol.name == label for symbol in self.dimensions):
                label += "'"
            low, high = max(min(map(sizes.low, extents)), 0), max(map(sizes.high, extents))
            is_open = any(map(sizes.is_open, extents))
            self.axes[extents] = Symbol(label, low, sizes.LARGEST if is_open else high, False)
        return self.axes[extents]


def _payload(program: Program) -> Iterator[memoryview]:
    """The weights where they lie, since a copy would double what compiling takes."""
    end = weight_file.HEADER_BYTES
    for buffer, offset in sorted(program.weights.items(), key=lambda item: item[1]):
        assert buffer.data is not None
        if buffer.capacity:
            yield memoryview(bytes(offset - end))
            yield buffer.data.view(np.uint8).data
            end = offset + aligned(buffer.capacity)
    yield memoryview(bytes(program.weight_bytes - end))


def _comment(text: str) -> str:
    """Only characters that can neither end a comment nor splice lines."""
    return "".join(c if c.isascii() and (c.isalnum() or c in " _.,:>'-/()") else "_" for c in text)


def _describe(step: Step) -> str:
    shown = [str(origin) for origin in step.origins[:4]]
    return _comment(", ".join(shown + ["..."] * (len(step.origins) > len(shown))))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = templates.for_code(Path(__file__).parent / "templates")
    environment.filters |= {
        "c_type": expressions.c_type,
        "c_text": expressions.text,
        "has_elementary": expressions.has_elementary,
        "comment": _comment,
        "origins": _describe,
        "kind": lambda value: type(value).__name__,
        "nest_text": nests.nest_text,
        "activation_body": nests.activation_body,
        "formula_body": nests.formula_body,
    }
    return environment
