"""Calls of C routines, for jobs such as sorting that no composition of primitives does well."""

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import dtypes, sizes
from onnc_wasm.ir.call import Argument, KernelCall, Routine
from onnc_wasm.ir.dtypes import BOOL, FLOAT32, FLOATS, HALVES, INT32, INT64, INTEGERS
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import contiguous
from onnc_wasm.lower.algebra.tensor import Tensor, apply, arange, check_storable, constant, where

# Sorting costs some tens of nanoseconds for each item.
MIN_PARALLEL_ITEMS = 1 << 12
# By the first word of their names, the kernels that have no header to themselves.
_HEADERS = {"roi": "regions"} | dict.fromkeys(
    ("least", "places", "running", "suppress"), "selection"
)


def call_special(
    name: str,
    output: Tensor | dict[str, Tensor],
    scratch_bytes: Size = 0,
    *,
    label: str = "",
    flops: Size = 0,
    parallel: bool = True,
    **arguments: Argument,
) -> Tensor:
    """Calls a kernel of runtime_c/special/, and returns the first of the outputs that it fills."""
    kernel = Routine(name, f"special/{_HEADERS.get(name.partition('_')[0], name)}.h")
    outputs = output if isinstance(output, dict) else {"output": output}
    label = label or name.replace("_", " ")
    trace.emit(KernelCall(kernel, {**outputs}, arguments, label, flops, parallel, scratch_bytes))
    return next(iter(outputs.values()))


def true_places(flags: Tensor) -> Tensor:
    """The row-major places of the true elements. How many there are is a size that varies."""
    assert flags.dtype == BOOL
    if flags.unexpand().is_constant and flags.unexpand().array.all():
        return arange(flags.size)  # How PyTorch spelled a range before opset 11.
    if flags.is_constant:
        return constant(np.flatnonzero(flags.array), INT64)
    places, count = Tensor.empty(INT64, [flags.size]), Tensor.empty(INT32, ())
    outputs = {"places": places, "count": count}
    call_special("places", outputs, parallel=False, flags=contiguous(flags), length=flags.size)
    return places.narrow(0, 0, trace.found_size(count, 0, flags.size))


def sort_keys(x: Tensor) -> Tensor:
    """int64s in the same order as the values. Both zeros are equal, and NaN is the greatest."""
    check_storable(x.dtype)
    if x.dtype not in FLOATS:
        wraps = x.dtype == np.uint64
        return apply("xor", x.cast(INT64), dtypes.extremes(INT64)[0]) if wraps else x.cast(INT64)
    x = x.cast(FLOAT32) if x.dtype in HALVES else x
    magnitude = apply("abs", x).bitcast(INT32 if x.dtype == FLOAT32 else INT64)
    greatest = dtypes.extremes(magnitude.dtype)[1]
    return where(x.equal(x), where(x < 0, -magnitude, magnitude), greatest).cast(INT64)


def least(keys: Tensor, count: Size) -> Tensor:
    """The places of the `count` least rows in `[..., length, width]`; the earlier wins a tie."""
    *lists, length, width = keys.shape
    return call_special(
        "least",
        {"places": Tensor.empty(INT64, (*lists, count))},
        label="sort",
        parallel=sizes.product(lists) != 1 and sizes.high(keys.size) >= MIN_PARALLEL_ITEMS,
        keys=contiguous(keys),
        lists=sizes.product(lists),
        length=length,
        width=width,
        count=count,
    )


def running(operation: str, x: Tensor, axis: int) -> Tensor:
    """The running sums ("add") or products ("mul") along an axis."""
    if x.dtype not in FLOATS | INTEGERS:
        raise Error(f"{operation} is not supported on {x.dtype}")
    if x.shape[axis] == 1:
        return x
    # Unsigned integers wrap around to the same bits as signed ones, and C lets them.
    kind = "float" if x.dtype in FLOATS else "uint"
    working = np.dtype(f"{kind}{max(8 * x.dtype.itemsize, 32)}")
    wide = x.cast(working)
    if wide.is_constant and wide.unexpand().size == wide.size:
        ufunc = np.multiply if operation == "mul" else np.add
        with np.errstate(all="ignore"):
            return Tensor.of(ufunc.accumulate(wide.array, axis, working)).cast(x.dtype)
    return call_special(
        f"running_{working.name}",
        Tensor.empty(working, x.shape),
        label=f"running {operation}",
        flops=x.size,
        parallel=False,
        input=contiguous(wide),
        outer=sizes.product(x.shape[:axis]),
        length=x.shape[axis],
        inner=sizes.product(x.shape[axis + 1 :]),
        multiplies=operation == "mul",
    ).cast(x.dtype)
