"""Gathers many cases of an operator in one model, since compiling is what takes the time."""

import itertools

import numpy as np
import pytest

from tests.support import graphs
from tests.support.refusals import refused

both_ways = pytest.mark.parametrize("varies", [False, True], ids=["fixed", "varying"])


class Cases(graphs.Graph):
    """With `varies`, the axes that `sized` inputs mark are built for a range of sizes."""

    def __init__(self, opset=19, varies=False):
        super().__init__(opset)
        self.varies, self.dims = varies, {}
        self._outputs, self._expected = [], []

    def sized(self, *shape, axes=None, value=None):
        """An input. Marked axes of equal size share a name."""
        value = self.normal(*shape) if value is None else np.asarray(value)
        declared = list(value.shape)
        for axis in (range(value.ndim) if axes is None else axes) if self.varies else ():
            declared[axis] = f"n{value.shape[axis]}"
            self.dims[declared[axis]] = (1, 2 * value.shape[axis] + 1)
        return self.input(value=value, declared=declared)

    def add(self, *outputs):
        """Outputs that must agree with onnxruntime's."""
        for output in outputs:
            self._outputs += [output] if isinstance(output, str) else output

    def expect(self, output, value):
        """An output that must have this value."""
        self._expected.append((output, np.asarray(value)))

    def verify(self, tolerance=1e-5, noise=0):
        self.judge(graphs.run(self.everything(), self.feeds, dims=self.dims), tolerance, noise)

    def everything(self):
        assert self._outputs or self._expected
        return self.model(*self._outputs, *(name for name, _ in self._expected))

    def judge(self, results, tolerance, noise=0):
        wanted = graphs.reference(self.model(*self._outputs), self.feeds) if self._outputs else []
        names = self._outputs + [name for name, _ in self._expected]
        wanted += [value for _, value in self._expected]
        makers = {name: node for node in self._nodes for name in node.output}
        for name, actual, expected in zip(names, results, wanted, strict=True):
            try:
                graphs.assert_close([actual], [expected], tolerance, noise)
            except AssertionError as error:
                error.add_note(str(makers[name]))
                raise

    def model(self, *outputs):
        """Without the nodes that these outputs do not need, which onnxruntime may not have."""
        model, needed = super().model(*outputs), set(outputs)
        for index, node in reversed(list(enumerate(model.graph.node))):
            if needed.isdisjoint(node.output):
                del model.graph.node[index]
            else:
                needed.update(node.input)
        return model

    def refuses(self, output, *phrases):
        """The message names the node and its operator, and holds the phrases."""
        model = self.model(output)
        (node,) = (node for node in model.graph.node if output in node.output)
        with refused(f"{node.output[0]!r}", node.op_type, *phrases):
            graphs.run(model, self.feeds, dims=self.dims)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def combinations(**choices):
    """A dict of attributes for each way to choose."""
    return [dict(zip(choices, way, strict=True)) for way in itertools.product(*choices.values())]
