"""Builds small ONNX models, and holds the compiler's results against onnxruntime's."""

import itertools

import numpy as np
import onnx
import onnxruntime

from onnc_wasm import compiler

# How many times the tolerance a value may be off by, relative to itself.
SMALL_VALUE_SLACK = 100


class Graph:
    """`g.Relu(x, name=value)` adds a node. An array is an initializer; None, an absent input."""

    def __init__(self, opset=17, seed=0):
        self.opset = opset
        self.opsets = {}  # Of other domains.
        self.random = np.random.default_rng(seed)
        self.feeds = {}
        self._declared, self._nodes, self._initializers = [], [], []
        self._names = (f"v{number}" for number in itertools.count())

    def normal(self, *shape, scale=1.0):
        return np.asarray(scale * self.random.standard_normal(shape), np.float32)

    def input(self, *shape, value=None, declared=None):
        """Fed `value`, or else normal floats. `declared` may name the axes."""
        value = self.normal(*shape) if value is None else np.asarray(value)
        name, kind = next(self._names), onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        self._declared.append(
            onnx.helper.make_tensor_value_info(name, kind, declared or value.shape)
        )
        self.feeds[name] = value
        return name

    def node(self, operator, *inputs, outputs=1, **attributes):
        names = [next(self._names) for _ in range(outputs)]
        operands = [self._operand(value) for value in inputs]
        self._nodes.append(onnx.helper.make_node(operator, operands, names, **attributes))
        return names[0] if outputs == 1 else names

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *inputs, **attributes: self.node(operator, *inputs, **attributes)

    def subgraph(self, body, *dtypes, scalars=0):
        """A branch or a loop's body: the nodes that `body` adds, given an input of each type."""
        inputs = [
            onnx.helper.make_value_info(next(self._names), _type_of(dtype, i < scalars))
            for i, dtype in enumerate(dtypes)
        ]
        outer, self._nodes = self._nodes, []
        results = body(*(value.name for value in inputs))
        names = [self.Identity(x) for x in (results if isinstance(results, list) else [results])]
        outputs = list(map(onnx.helper.make_empty_tensor_value_info, names))
        inner, self._nodes = self._nodes, outer
        return onnx.helper.make_graph(inner, next(self._names), inputs, outputs)

    def branch(self, condition, then, otherwise, outputs=1):
        branches = {"then_branch": self.subgraph(then), "else_branch": self.subgraph(otherwise)}
        return self.If(condition, **branches, outputs=outputs)

    def loop(self, trips, condition, state, body, outputs=1, dtypes=None):
        dtypes = dtypes or [np.float32] * len(state)
        graph = self.subgraph(body, np.int64, bool, *dtypes, scalars=2)
        return self.Loop(trips, condition, *state, body=graph, outputs=outputs)

    def model(self, *outputs):
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = onnx.helper.make_graph(
            self._nodes, "g", self._declared, results, self._initializers
        )
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        domains = sorted({node.domain for node in self._nodes} - {""})
        opsets += [onnx.helper.make_opsetid(name, self.opsets.get(name, 1)) for name in domains]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self, *outputs, **options):
        return run(self.model(*outputs), self.feeds, **options)

    def check(self, *outputs, tolerance=1e-5, noise=0, **options):
        """Agrees with onnxruntime."""
        model = self.model(*outputs)
        results = run(model, self.feeds, **options)
        assert_close(results, reference(model, self.feeds), tolerance, noise)

    def check_each(self, outputs, all_feeds, tolerance=1e-5, **options):
        """One build agrees with onnxruntime on each set of feeds, which replace the usual ones."""
        model = self.model(*outputs)
        with compiler.instantiate(compiler.plan(model, **options)) as compiled:
            for changes in all_feeds:
                feeds = self.feeds | changes
                assert_close(compiled.run(feeds).values(), reference(model, feeds), tolerance)

    def plan(self, *outputs, **options):
        return compiler.plan(self.model(*outputs), **options)

    def compile(self, *outputs, **options):
        return compiler.instantiate(self.plan(*outputs, **options))

    def labels(self, *outputs, **options):
        """What each kernel call does."""
        steps = self.plan(*outputs, **options).graph.steps
        return [step.primitive.label for step in steps if hasattr(step.primitive, "label")]

    def _operand(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        name = next(self._names)
        self._initializers.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name


def _type_of(dtype, is_scalar=False):
    """`[dtype]` is a sequence, and `{dtype}` an optional."""
    if isinstance(dtype, list):
        return onnx.helper.make_sequence_type_proto(_type_of(*dtype))
    if isinstance(dtype, set):
        return onnx.helper.make_optional_type_proto(_type_of(*dtype))
    kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.helper.make_tensor_type_proto(kind, () if is_scalar else None)


def run(model, feeds, **options):
    with compiler.instantiate(compiler.plan(model, **options)) as compiled:
        return list(compiled.run(feeds).values())


def reference(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_reuse = False  # It reuses by inferred shapes, which a broadcast can belie.
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_close(actual, expected, tolerance=1e-5, noise=0):
    """Integers exactly; floats to `tolerance` of each output's largest finite value.

    Small values must also be right by their own measure, or to within `noise`.
    """
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        want, where = np.asarray(want), f"output {index}"
        assert (got.dtype, got.shape) == (want.dtype, want.shape), where
        if want.dtype.kind in "biuUO":
            np.testing.assert_array_equal(got, want, where)
        else:
            got, want = got.astype(np.float64), want.astype(np.float64)
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, 0, tolerance * largest, err_msg=where)
            wrong = wrong_small_values(got, want, tolerance, noise)
            assert not wrong.any(), f"{where} has {got[wrong][:5]} for {want[wrong][:5]}"


def wrong_small_values(got, want, tolerance, noise=0):
    """Where the error is large for the value itself, however small beside the largest.

    A sum that happens to cancel keeps the error of its terms. So the smallest tenth of the values
    are allowed what the next one up is. Where more of them cancel, `noise` is what may be left.
    """
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    sizes = np.abs(want[np.isfinite(want) & (want != 0)])
    floor = np.quantile(sizes, 0.1, method="higher") if sizes.size else 0
    with np.errstate(invalid="ignore"):
        allowed = SMALL_VALUE_SLACK * tolerance * np.maximum(np.abs(want), floor) + noise
        return np.abs(got - want) > allowed
