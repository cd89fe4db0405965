"""Adds operators from outside the package. docs/extending.md is the guide."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from onnc_wasm.codegen.expressions import c_type
from onnc_wasm.errors import Error
from onnc_wasm.ir.call import Argument, KernelCall, Routine
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra import tensor
from onnc_wasm.lower.algebra.arrange import concat, contiguous, reshape
from onnc_wasm.lower.algebra.indexing import take
from onnc_wasm.lower.algebra.products import matmul
from onnc_wasm.lower.algebra.reductions import mean, reduce
from onnc_wasm.lower.algebra.tensor import Tensor, apply, check_storable, where
from onnc_wasm.lower.nodes import registry
from onnc_wasm.lower.trace import require_equal

__all__ = [
    "CFunction",
    "Tensor",
    "apply",
    "concat",
    "constant",
    "matmul",
    "mean",
    "operator",
    "reduce",
    "require_equal",
    "reshape",
    "take",
    "where",
]


_Function = TypeVar("_Function", bound=Callable[..., Tensor | Sequence[Tensor]])


def operator(name: str, *, since: int = 1, domain: str = "") -> Callable[[_Function], _Function]:
    """Registers a lowering, for the opsets from `since` until one that has its own."""
    return registry.operator(name, since=since, domain=domain, table=registry.plugins)


def constant(values: ArrayLike, dtype: DTypeLike) -> Tensor:
    return tensor.constant(values, np.dtype(dtype))


@dataclass(frozen=True)
class CFunction:
    """`void NAME(outputs..., arguments...)`, which `source` defines."""

    name: str
    source: str
    needs_libm: bool = False

    def __call__(
        self, *arguments: Tensor | Size | float, outputs: Iterable[tuple[DTypeLike, Sequence[Size]]]
    ) -> list[Tensor]:
        """Has each run call it, with a new tensor for each type and shape in `outputs`.

        A tensor arrives as a pointer to its elements in row-major order, a size as an `int32_t`,
        and a float as a `float`.
        """
        if not (self.name.isascii() and self.name.isidentifier()):
            raise Error(f"{self.name!r} is not the name of a C function")
        results = [Tensor.empty(np.dtype(dtype), shape) for dtype, shape in outputs]
        if not results:
            raise Error(f"the C function {self.name} must have an output")
        written: dict[str, Argument] = {f"y{i}": result for i, result in enumerate(results)}
        read: dict[str, Argument] = {
            f"x{i}": contiguous(x) if isinstance(x, Tensor) else x for i, x in enumerate(arguments)
        }
        types = [_pointer(result) for result in results] + [_parameter(x) for x in arguments]
        routine = self._routine(dict(zip([*written, *read], types, strict=True)))
        operands = (x for x in arguments if not isinstance(x, float))
        trace.builder_of(*results, *operands).emit(KernelCall(routine, written, read, self.name))
        return results

    def _routine(self, fields: dict[str, str]) -> Routine:
        """An adapter to the way in which generated code calls every kernel."""
        members = "".join(f"  {kind}{field};\n" for field, kind in fields.items())
        name = f"call_{self.name}_{hashlib.sha256(members.encode()).hexdigest()[:8]}"
        adapter = (
            f"typedef struct {{\n{members}}} onnc_{name}_args;\n\n"
            f"static void onnc_{name}(const onnc_{name}_args *args, const onnc_task *task) {{\n"
            "  (void)task;\n"
            f"  {self.name}({', '.join(f'args->{field}' for field in fields)});\n"
            "}\n"
        )
        return Routine(name, "onnc.h", self.needs_libm, (self.source, adapter))


def _pointer(array: Tensor) -> str:
    check_storable(array.dtype)
    return f"{c_type(array.dtype)} *"


def _parameter(argument: Tensor | Size | float) -> str:
    if isinstance(argument, Tensor):
        return f"const {_pointer(argument)}"
    if isinstance(argument, float):
        return "float "
    if isinstance(argument, Size):
        return "int32_t "
    raise Error(f"a C function takes tensors, sizes and floats, not {type(argument).__name__}")
