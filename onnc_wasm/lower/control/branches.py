"""Chooses between two computations at run time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.dtypes import BOOL, INT32, INT64
from onnc_wasm.ir.primitives import Block, Fault, If, Require, SetSize
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import Misfit, leading_order
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, assign, constant
from onnc_wasm.lower.trace import Builder

Branch: TypeAlias = Callable[[], Sequence[Tensor]]

# Known integers up to this many are taken for a shape, which later nodes may need to know.
MAX_JOINED_SIZES = 16


def flag(condition: Tensor) -> Tensor:
    """A condition as a bool of rank 0."""
    if condition.dtype != BOOL:
        raise Error(f"the condition is {condition.dtype}, not bool")
    return reshape(condition, ())


def fail_if(builder: Builder, conditions: Tensor, fault: Fault) -> None:
    """Ends the run if any element is true."""
    any_holds = reduce("max", conditions, range(conditions.rank))
    choice = If(flag(any_holds))
    with builder.inside(choice.then):
        builder.emit(Require(0, 1, 0, fault, builder.subject))
    builder.emit(choice)


def choose(builder: Builder, condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """A condition that is known lowers only its own branch."""
    condition = flag(condition)
    if condition.is_constant:
        return list(then() if condition.array else otherwise())
    choice = If(condition)
    possible: list[tuple[Block, Sequence[Tensor]]] = []
    for block, branch in zip(choice.blocks, (then, otherwise), strict=True):
        with builder.inside(block):
            try:
                possible.append((block, branch()))
            except Misfit as misfit:
                # Models that serve several input sizes have a branch for each.
                if block is choice.otherwise and not possible:
                    raise
                block.clear()
                builder.emit(Require(0, 1, 0, "size_mismatch", builder.subject))
                which = "then" if block is choice.then else "else"
                builder.note(f"a run that takes the {which} branch will fail, at {misfit}")
    blocks, outcomes = zip(*possible, strict=True)
    if len(set(map(len, outcomes))) > 1:
        raise Error(f"its branches have {len(outcomes[0])} and {len(outcomes[1])} outputs")
    results = [_join(builder, blocks, values) for values in zip(*outcomes, strict=True)]
    builder.emit(choice)
    return results


def _join(builder: Builder, blocks: Sequence[Block], values: Sequence[Tensor]) -> Tensor:
    """A tensor that each block leaves its own value in."""
    first, last = values[0], values[-1]
    if (first.dtype, first.rank) != (last.dtype, last.rank):
        raise Error(
            f"its branches give {first.dtype}{list(first.shape)} and {last.dtype}{list(last.shape)}"
            ", which differ in type or rank, and its condition is not known at compile time"
        )
    if (joined := _join_sizes(builder, blocks, values)) is not None:
        return joined
    shape = [
        _either(builder, blocks, extents)
        for extents in zip(*(v.shape for v in values), strict=True)
    ]
    result = Tensor.empty(first.dtype, shape, leading_order(values))
    builder.own(result)
    for block, value in zip(blocks, values, strict=True):
        with builder.inside(block):
            assign(replace(result, shape=value.shape), value)
    return result


def _join_sizes(
    builder: Builder, blocks: Sequence[Block], values: Sequence[Tensor]
) -> Tensor | None:
    first = values[0]
    if not all(value.is_known and value.shape == first.shape for value in values):
        return None
    if first.dtype not in (INT32, INT64) or first.array.size > MAX_JOINED_SIZES:
        return None
    columns = list(zip(*(value.array.ravel().tolist() for value in values), strict=True))
    if not all(
        sizes.is_open(size) or (sizes.low(size) >= 0 and sizes.high(size) <= sizes.LARGEST)
        for column in columns
        if len(set(column)) > 1
        for size in column
    ):
        return None
    joined = np.array([_either(builder, blocks, column) for column in columns], object)
    return constant(joined.reshape(first.array.shape), first.dtype)


def _either(builder: Builder, blocks: Sequence[Block], choices: Sequence[Size]) -> Size:
    if len(set(choices)) == 1:
        return choices[0]
    symbol = builder.new_symbol(min(map(sizes.low, choices)), max(choices, key=sizes.high))
    for block, size in zip(blocks, choices, strict=True):
        with builder.inside(block):
            builder.emit(SetSize(symbol, size))
    return symbol.size
