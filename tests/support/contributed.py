"""Cases of onnxruntime's own operators, fed at several sizes to one loaded model."""

import numpy as np
import onnx
import pytest

from onnc_wasm import compiler
from tests.support import graphs
from tests.support.cases import Cases

every_build = pytest.mark.parametrize("build", ["fixed", "ranges", "open"])


class Contributed(Cases):
    """`g.ms.Name(...)` adds a node of com.microsoft. An axis may be the name of one of `sizes`."""

    def __init__(self, **sizes):
        super().__init__(opset=17)
        self.sizes, self.ms = sizes, _Domain(self)
        self.chance = np.random.default_rng(
            1
        )  # For feeds, so that weights are the same at any size.

    def given(self, *axes, dtype=np.float32, value=None):
        shape = [self.sizes.get(axis, axis) for axis in axes]
        value = (
            self.chance.standard_normal(shape) if value is None else np.broadcast_to(value, shape)
        )
        return self.input(value=np.array(value, dtype), declared=list(axes))

    def integers(self, *axes, below, start=0, dtype=np.int32):
        shape = [self.sizes.get(axis, axis) for axis in axes]
        return self.given(*axes, dtype=dtype, value=self.chance.integers(start, below, shape))

    def model(self, *outputs):
        """onnxruntime cannot infer the type of MultiHeadAttention's scores."""
        model = super().model(*outputs)
        nodes = (node for node in model.graph.node if node.op_type == "MultiHeadAttention")
        scores = {name for node in nodes for name in node.output[3:]}
        for port in model.graph.output:
            if port.name in scores:
                port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        return model

    def like(self, output, other):
        """An output that onnxruntime cannot give on a CPU, and one that it can, which is equal."""
        self.expect(output, graphs.reference(self.model(other), self.feeds)[0])


class _Domain:
    def __init__(self, graph):
        self._graph = graph

    def __getattr__(self, operator):
        return lambda *inputs, **attributes: self._graph.node(
            operator, *inputs, domain="com.microsoft", **attributes
        )


def check(describe, all_sizes, build, tolerance=1e-5):
    """`describe(g)` adds the cases. `build` is "fixed" at the first sizes, "ranges" or "open"."""
    drawn = [Contributed(**sizes) for sizes in all_sizes[: 1 if build == "fixed" else None]]
    for g in drawn:
        describe(g)
    model = drawn[0].everything()
    used = {d.dim_param for port in model.graph.input for d in port.type.tensor_type.shape.dim}
    values = {name: [g.sizes[name] for g in drawn] for name in used - {""}}
    dims = {name: (min(each), max(each)) for name, each in values.items()}
    plan = compiler.plan(model, dims={} if build == "open" else dims)
    with compiler.instantiate(plan) as compiled:
        for g in drawn:
            g.judge(compiled.run(g.feeds).values(), tolerance)
