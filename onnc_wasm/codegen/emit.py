"""From a planned program to a Source."""

import functools
from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np

from onnc_wasm.artifact import weight_file
from onnc_wasm.artifact.manifest import Dimension, Manifest, Port, Source
from onnc_wasm.codegen import expressions, nests
from onnc_wasm.codegen.names import Names
from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import Routine
from onnc_wasm.ir.primitives import Step
from onnc_wasm.ir.program import Program
from onnc_wasm.ir.sizes import Size, Symbol, Varying
from onnc_wasm.ir.view import View
from onnc_wasm.support import templates


def emit(program: Program, name: str) -> Source:
    names, calls = Names(program), program.calls
    kernels = [part.kernel for _, call in calls for part in call.parts]
    routines = [kernel for kernel in kernels if isinstance(kernel, Routine)]
    axes, derived = _port_axes(program)
    for symbol in axes.values():
        names.number(symbol)

    weights = weight_file.seal(_payload(program))
    template = _environment().get_template("model.c.jinja")
    code = template.render(
        program=program,
        names=names,
        calls={step: index for index, (step, _) in enumerate(calls)},
        headers=dict.fromkeys(routine.header for routine in routines),
        definitions=dict.fromkeys(text for routine in routines for text in routine.definitions),
        axes=axes,
        derived=derived,
        public=list(axes.values()),
        weight_header=weights[: weight_file.HEADER_BYTES],
    )
    formulas = [nest.formula for nest in names.nests] + [each.formula for each in names.activations]
    needs_libm = any(map(expressions.needs_libm, formulas)) or any(r.needs_libm for r in routines)
    room = program.memory_bytes, program.scratch_bytes
    manifest, reproducible = describe(program, name), program.graph.reproducible
    return Source(manifest, code, needs_libm, weights, *room, reproducible)


def describe(program: Program, name: str) -> Manifest:
    graph, (axes, _) = program.graph, _port_axes(program)

    def ports(views: dict[str, View], labels: dict[str, tuple[str, ...]]) -> Iterator[Port]:
        for port, view in views.items():
            shape = tuple(n if isinstance(n, int) else axes[n].name for n in view.shape)
            yield Port(port, view.dtype.name, shape, labels.get(port))

    return Manifest(
        name,
        tuple(ports(graph.inputs, {})),
        tuple(ports(graph.outputs, graph.labels)),
        tuple(Dimension(symbol.name, symbol.low, symbol.high) for symbol in axes.values()),
        weight_bytes=program.weight_bytes,
        arena_bytes=program.arena_bytes,
        is_random=program.is_random,
    )


def _port_axes(program: Program) -> tuple[dict[Size, Symbol], dict[Symbol, Size]]:
    """The symbol for each port axis that varies, and the sizes behind those made up for outputs."""
    graph = program.graph
    axes: dict[Size, Symbol] = {symbol.size: symbol for symbol in graph.given_symbols}
    derived: dict[Symbol, Size] = {}
    for name, view in graph.outputs.items():
        for axis, extent in enumerate(view.shape):
            if isinstance(extent, Varying) and extent not in axes:
                label = f"{name}.{axis}"
                while any(symbol.name == label for symbol in axes.values()):
                    label += "'"
                axes[extent] = Symbol(label, max(sizes.low(extent), 0), sizes.high(extent), False)
                derived[axes[extent]] = extent
    return axes, derived


def _payload(program: Program) -> memoryview:
    image = np.zeros(program.weight_bytes, np.uint8)
    for buffer, offset in program.weights.items():
        assert buffer.data is not None
        image[offset : offset + buffer.capacity] = buffer.data.view(np.uint8)
    return image[weight_file.HEADER_BYTES :].data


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
        "comment": _comment,
        "origins": _describe,
        "kind": lambda value: type(value).__name__,
        "nest_text": nests.nest_text,
        "activation_body": nests.activation_body,
    }
    return environment
