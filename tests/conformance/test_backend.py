"""onnc_wasm.backend, as a user of onnx.backend would call it."""

import numpy as np
import onnx
import pytest

from onnc_wasm import backend, compiler
from tests.support.refusals import refused

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 18]>
    main (float[n] x, int64[1] rows, float[1] scale) => (y, total)
    <float[1] scale = {2}, int64[1] rest = {-1}> {
        shape = Concat<axis = 0>(rows, rest)
        matrix = Reshape(x, shape)
        y = Mul(matrix, scale)
        total = ReduceSum<keepdims = 0>(x)
    }
""")
X = np.arange(6, dtype=np.float32)


@pytest.fixture
def programs(monkeypatch):
    """Those that the backend has loaded."""
    loaded, instantiate = [], compiler.instantiate
    monkeypatch.setattr(
        compiler, "instantiate", lambda p, seed: loaded.append(p) or instantiate(p, seed)
    )
    return loaded


def test_a_model_is_compiled_once_for_each_shape(programs):
    prepared = backend.prepare(MODEL)
    assert not programs
    for x, rows in ((X, 2), (X + 1, 2), (X, 3), (X[:4], 2), (X, 2)):
        outputs = prepared.run([x, np.array([rows])])
        np.testing.assert_array_equal(outputs[0], 2 * x.reshape(rows, -1))
        assert outputs["total"] == x.sum()
    assert [list(program.graph.inputs) for program in programs] == [["x", "rows"]] * 2


def test_only_what_decides_a_rank_is_bound(programs):
    node = onnx.helper.make_node("Unsqueeze", ["x", "axes"], ["y"])
    assert backend.run_node(node, [X, np.array([1])])[0].shape == (6, 1)
    assert [list(program.graph.inputs) for program in programs] == [["x"]]


def test_a_dict_may_override_an_initializer():
    y, _ = backend.run_model(MODEL, {"x": X, "rows": np.array([1]), "scale": np.float32([3])})
    np.testing.assert_array_equal(y, 3 * X[None])


def test_run_node():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"], axis=0), X.reshape(2, 3)
    powers = np.exp(x)
    np.testing.assert_allclose(backend.run_node(node, [x])[0], powers / powers.sum(0), 1e-5)
    (old,) = backend.run_node(node, [x], opset_version=11)
    np.testing.assert_allclose(old, powers / powers.sum(), 1e-5)


def test_refusals():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    with refused("'CUDA'"):
        backend.prepare(MODEL, "CUDA")
    with refused("['x', 'rows']"):
        backend.run_model(MODEL, [X])
    with refused("'rows' is missing"):
        backend.run_model(MODEL, {"x": X})
    with refused("'x'", "float64"):
        backend.run_model(MODEL, [X.astype(float), np.array([2])])


BRANCHES = "then_branch = a () => (t) { t = OP(x) }, else_branch = b () => (e) { e = Neg(x) }"


@pytest.mark.parametrize("body", ["y = OP(x)", f"y = If(c) <{BRANCHES}>", "y = own.F(x)"])
@pytest.mark.parametrize(
    ("operator", "known"),
    [("Relu", True), ("Mish", True), ("Frobnicate", False), ("own.G", False), ("other.F", False)],
)
def test_is_compatible_looks_at_every_operator(body, operator, known):
    imports = 'opset_import: ["" : 18, "own" : 1]'
    text = f"""<ir_version: 10, {imports}> main (float[2] x, bool c) => (y) {{ {body} }}
        <domain: "own", {imports}> F (x) => (y) {{ y = {"OP" if "own" in body else "Neg"}(x) }}"""
    model = onnx.parser.parse_model(text.replace("OP", operator))
    assert backend.is_compatible(model) == known
    assert not backend.is_compatible(model, "CUDA")


@pytest.mark.parametrize(("opset", "x"), [(999, "float[2]"), (18, "complex64[2]")])
def test_is_compatible_looks_at_opsets_and_types(opset, x):
    text = f'<ir_version: 10, opset_import: ["" : {opset}]> g ({x} x) => (y) {{ y = Identity(x) }}'
    assert not backend.is_compatible(onnx.parser.parse_model(text))


def test_sequences_and_optionals_are_lists_and_none():
    prepared = backend.prepare(
        onnx.parser.parse_model("""
            <ir_version: 10, opset_import: ["" : 18]>
            main (seq(float[n]) s, optional(float[n]) o) =>
                (longer, optional(float[n]) same, empty) {
                has = OptionalHasElement(o)
                flag = Cast <to = 1> (has)
                longer = SequenceInsert(s, flag)
                same = Identity(o)
                empty = SequenceEmpty()
            }
        """)
    )
    longer, same, empty = prepared.run([[X, X[:2]], X])
    assert [y.tolist() for y in (*longer, same)] == [X.tolist(), [0, 1], 1, X.tolist()]
    assert empty == []
    assert prepared.run([[], None]) == ([0], None, [])
    with refused("'s' is a sequence"):
        prepared.run([X, None])
