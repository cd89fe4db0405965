"""Einsum, as matrix products of one operand after another."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from onnc_wasm.errors import Error
from onnc_wasm.ir import sizes
from onnc_wasm.ir.sizes import Size
from onnc_wasm.lower import trace
from onnc_wasm.lower.algebra.arrange import reshape
from onnc_wasm.lower.algebra.products import matmul
from onnc_wasm.lower.algebra.reductions import reduce
from onnc_wasm.lower.algebra.tensor import Tensor, broadcast_shape, stretch
from onnc_wasm.lower.nodes.registry import operator

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class _Factor:
    """A tensor with a distinct label for each axis."""

    tensor: Tensor
    labels: tuple[str, ...]

    def arranged(self, *groups: Sequence[str]) -> Tensor:
        """With one axis for each group of labels."""
        moved = self.tensor.permute(self.labels.index(label) for g in groups for label in g)
        return reshape(moved, [sizes.product(self.shape_of(group)) for group in groups])

    def shape_of(self, labels: Sequence[str]) -> list[Size]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]

    def summed_to(self, kept: Collection[str]) -> "_Factor":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        labels = tuple(label for label in self.labels if label in kept)
        return _Factor(reduce("add", self.tensor, axes).squeeze(axes), labels)


@operator("Einsum")
def einsum(*tensors: Tensor, equation: str) -> Tensor:
    terms, wanted = _parse(equation, [tensor.rank for tensor in tensors])
    result, *pending = map(_diagonal, tensors, terms)
    while pending:
        other = pending.pop(0)
        needed = {*wanted, *(label for later in pending for label in later.labels)}
        left = result.summed_to({*needed, *other.labels})
        result = _contract(left, other.summed_to({*needed, *left.labels}), needed)
    return result.summed_to(wanted).arranged(*([label] for label in wanted))


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each input and of the output. An ellipsis's are numbered from its end."""
    complaint = f"attribute 'equation' of {equation!r} does not fit inputs of rank {list(ranks)}"

    def labels(term: str, rank: int) -> list[str]:
        match = _TERM.fullmatch(term)
        if match is None:
            raise Error(complaint)
        before, ellipsis, after = match.groups()
        hidden = rank - len(before + after)
        if hidden < 0 or (hidden and not ellipsis):
            raise Error(complaint)
        return [*before, *map(str, range(-hidden, 0)), *after]

    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if inputs.count(",") != len(ranks) - 1:
        raise Error(complaint)
    terms = list(map(labels, inputs.split(","), ranks))
    uses = Counter(label for term in terms for label in term)
    if not arrow:
        output = "..." + "".join(sorted(u for u in uses if u.isalpha() and uses[u] == 1))
    hidden = sum(not label.isalpha() for label in uses) if "..." in output else 0
    wanted = labels(output, len(output.replace("...", "")) + hidden)
    if len(set(wanted)) != len(wanted) or not set(wanted) <= set(uses):
        raise Error(complaint)
    return terms, wanted


def _diagonal(tensor: Tensor, labels: Sequence[str]) -> _Factor:
    """Axes that share a label move together."""
    extents: dict[str, Size] = {}
    strides: dict[str, Size] = {}
    for label, extent, stride in zip(labels, tensor.shape, tensor.strides, strict=True):
        complaint = f"the axes {label!r} of {list(tensor.shape)} differ in size"
        trace.require_equal(extents.setdefault(label, extent), extent, complaint)
        strides[label] = strides.get(label, 0) + stride
    view = replace(tensor, shape=tuple(extents.values()), strides=tuple(strides.values()))
    return _Factor(view, tuple(extents))


def _contract(left: _Factor, right: _Factor, needed: Collection[str]) -> _Factor:
    shared = [label for label in left.labels if label in right.labels]
    common = broadcast_shape([tuple(side.shape_of(shared)) for side in (left, right)])
    extents = dict(zip(shared, common, strict=True))

    def stretched(side: _Factor) -> _Factor:
        pairs = zip(side.labels, side.tensor.shape, strict=True)
        shape = tuple(extents.get(label, extent) for label, extent in pairs)
        return _Factor(stretch(side.tensor, shape), side.labels)

    left, right = stretched(left), stretched(right)
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    rows, columns = ([a for a in side.labels if a not in shared] for side in (left, right))
    each = [[label] for label in batch]
    a, b = left.arranged(*each, rows, summed), right.arranged(*each, summed, columns)
    shape = [*left.shape_of(batch + rows), *right.shape_of(columns)]
    return _Factor(reshape(matmul(a, b) if summed else a * b, shape), (*batch, *rows, *columns))
