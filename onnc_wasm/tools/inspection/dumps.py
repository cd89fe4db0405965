"""A model as text after each stage of the compiler. It is for people, and may change."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from onnc_wasm import compiler
from onnc_wasm.codegen.emit import emit
from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.formula import Apply, Literal, Operand
from onnc_wasm.ir.primitives import Block, Map
from onnc_wasm.ir.program import Graph, Program
from onnc_wasm.ir.view import Buffer, View
from onnc_wasm.lower.translate import translate
from onnc_wasm.reader import ModelSource, read


def dumps(source: ModelSource, **options: Any) -> dict[str, str]:
    """By the names of `compiler.STAGES`."""
    bindings, tuning = compiler.split_options(**options)
    model, printer = read(source, bindings), _Printer()
    texts = {
        "read": "\n".join(
            f"{', '.join(node.outputs)} = {node.operator}({', '.join(node.inputs)})"
            for node in model.graph.nodes
        )
    }

    def keep(stage: str, graph: Graph) -> None:
        printer.names |= {v.buffer: name for name, v in (graph.inputs | graph.outputs).items()}
        texts[stage] = "\n".join(printer.steps(graph.steps))

    program = compiler.program_of(translate(model, tuning), tuning, after=keep)
    return texts | {"plan": "\n".join(printer.plan(program)), "emit": emit(program, "").code}


class _Printer:
    """Buffers keep their names from stage to stage: `w` for constants and `t` for the rest."""

    def __init__(self) -> None:
        self.names: dict[Buffer, str] = {}

    def steps(self, block: Block, indent: str = "") -> Iterator[str]:
        for primitive in (step.primitive for step in block):
            if isinstance(primitive, KernelCall):
                reads = self._buffers(primitive.reads)
                yield f"{indent}{self._buffers(primitive.writes)} = {primitive.label} ({reads})"
            else:
                written = ", ".join(map(self._text, primitive.writes))
                yield indent + f"{written} = " * bool(written) + self._text(primitive)
            for number, inner in enumerate(primitive.blocks):
                yield from [f"{indent}else"] * (number > 0)
                yield from self.steps(inner, indent + "  ")

    def plan(self, program: Program) -> Iterator[str]:
        yield from self.steps(program.setup, "at load: ")
        for buffer, offset in (program.weights | program.expanded).items():
            yield f"{self._name(buffer)}: {buffer.capacity} bytes at {offset}"
        for buffer, place in program.arena.items():
            where = f"{buffer.capacity} bytes at {program.arena_offset + place.offset}"
            if place.region is not None:
                where = f"{buffer.size * buffer.dtype.itemsize} bytes in region {place.region}"
            yield f"{self._name(buffer)}: {where}, in steps {place.first} to {place.last}"

    def _name(self, buffer: Buffer) -> str:
        return self.names.setdefault(buffer, f"{'tw'[buffer.data is not None]}{len(self.names)}")

    def _buffers(self, views: Iterable[View]) -> str:
        return ", ".join(dict.fromkeys(self._name(view.buffer) for view in views))

    def _text(self, part: object) -> str:
        match part:
            case View(buffer, shape, strides, offset):
                pairs = zip(shape, strides, strict=True)
                axes = (n if n == 1 or part.is_dense else f"{n}:{stride}" for n, stride in pairs)
                start = f"+{offset}" if offset != 0 else ""
                return f"{self._name(buffer)}{start}[{','.join(map(str, axes))}]"
            case Map(_, formula):
                return self._text(formula)
            case Literal():
                return str(part.value)
            case Operand():
                return "x"
            case Apply(_, operation, arguments):
                return operation + self._text(arguments)
            case tuple():
                return f"({', '.join(map(self._text, part))})"
        if not dataclasses.is_dataclass(part) or type(part).__str__ is not object.__str__:
            return str(part)
        fields = ((field, getattr(part, field.name)) for field in dataclasses.fields(part))
        shown = (
            f"{field.name}={self._text(value)}"
            for field, value in fields
            if value != field.default and not isinstance(value, list) and "output" not in field.name
        )
        return f"{type(part).__name__}({', '.join(shown)})"
