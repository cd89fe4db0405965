import numpy as np
import pytest

from onnc_wasm.edit import add_node, check
from tests.support.editing import BRANCHING, assert_gives, noise, parse, random_graph, run
from tests.support.refusals import refused

X = noise(2, 3)
FORK = """
g (float[2,3] x) => (float[2,3] y) <float[3] w = {1, 2, 3}> {
    [negate] a = Neg(x)
    [scale] b = Mul(a, w)
    [join] y = Add(a, b)
}"""
W = np.array([1, 2, 3], np.float32)


def variable(name):
    return (name, "float32", [2, 3])


def add_relu(model, source=("negate", "a"), destination=("scale", "a"), **changes):
    arguments = {
        "operator": "Relu",
        "name": "new",
        "inputs": [variable("in")],
        "outputs": [variable("out")],
        "sources": [(*source, "new", "in")],
        "destinations": [("new", "out", *destination)],
    }
    return add_node(model, **arguments | changes)


def test_only_the_named_destination_reads_the_new_node():
    original = parse(FORK)
    assert_gives(add_relu(original), {"x": X}, y=-X + np.maximum(-X, 0) * W)
    assert original == parse(FORK)


def test_one_output_feeds_several_destinations():
    both = [("new", "out", "scale", "a"), ("new", "out", "join", "a")]
    assert_gives(add_relu(parse(FORK), destinations=both), {"x": X}, y=np.maximum(-X, 0) * (1 + W))


def test_unconnected_variables_become_ports():
    model = add_relu(
        parse(FORK), operator="Sub", inputs=[variable("extra"), variable("in")], destinations=[]
    )
    extra = noise(2, 3, seed=1)
    assert_gives(model, {"x": X, "extra": extra}, y=-X * (1 + W), out=extra + X)


def test_a_constant_needs_no_source_and_what_it_replaces_goes():
    model = add_node(
        parse(FORK),
        "Constant",
        "new",
        outputs=[("out", np.float32, [3])],
        attributes={"value": np.array([4, 5, 6], np.float32)},
        destinations=[("new", "out", "scale", "w")],
    )
    assert_gives(model, {"x": X}, y=-X * [5, 6, 7])
    assert not model.graph.initializer


def test_values_stand_for_the_graphs_ports_and_for_unnamed_nodes():
    model = parse("g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }")
    assert_gives(add_relu(model, ("x", "x"), ("y", "x")), {"x": X}, y=-np.maximum(X, 0))
    assert_gives(add_relu(model, ("y", "y"), ("y", "y")), {"x": X}, out=np.maximum(-X, 0))


def test_a_destination_that_reads_from_inside_a_branch():
    model = add_relu(parse(BRANCHING), destination=("choose", "a"))
    assert_gives(model, {"x": X, "flag": np.array(False)}, y=2 * np.maximum(-X, 0))


def test_a_source_that_stood_after_its_destination():
    text = """g (float[2,3] x) => (float[2,3] y, float[2,3] z) {
        [early] y = Neg(x)
        [late] z = Sin(x)
    }"""
    model = add_relu(parse(text), ("late", "z"), ("early", "x"))
    assert_gives(model, {"x": X}, y=-np.maximum(np.sin(X), 0), z=np.sin(X))


def test_an_empty_name_skips_an_optional_input():
    inputs = [variable("in"), ("", "float32", []), ("high", "float32", [])]
    model = add_relu(parse(FORK), operator="Clip", inputs=inputs)
    feeds = {"x": X, "high": np.array(0.1, np.float32)}
    assert_gives(model, feeds, y=-X + np.minimum(-X, 0.1) * W)


def test_attributes_take_the_schemas_kind():
    model = add_relu(parse(FORK), operator="LeakyRelu", attributes={"alpha": 2})
    assert_gives(model, {"x": X}, y=-X + np.where(X > 0, -2 * X, -X) * W)


def test_an_operator_of_another_domain():
    model = add_relu(parse(FORK), operator="ai.onnx.ml.Binarizer", attributes={"threshold": 0.2})
    assert_gives(model, {"x": X}, y=-X + (-X > 0.2) * W)


def test_the_checker_reports_a_result_that_does_not_add_up():
    assert "Nonsense" in check(add_relu(parse(FORK), operator="Nonsense"))
    assert "Mul" in check(add_relu(parse(FORK), operator="Transpose"))


@pytest.mark.parametrize("seed", range(10))
def test_an_identity_on_any_edge_changes_nothing(seed):
    model = random_graph(seed)
    node = model.graph.node[seed]
    value = node.input[-1]
    edited = add_relu(model, (value, value), (node.name, value), operator="Identity")
    assert len(edited.graph.node) == len(model.graph.node) + 1
    assert_gives(edited, {"x": X}, **run(model, x=X))


@pytest.mark.parametrize(
    ("changes", "phrases"),
    [
        ({"source": ("negat", "a")}, ["no node named 'negat'", "'negate'"]),
        ({"source": ("negate", "b")}, ["no output of node 'negate' named 'b'"]),
        ({"destination": ("scale", "x")}, ["no input of node 'scale' named 'x'", "'a', 'w'"]),
        ({"source": ("join", "y")}, ["cycle", "new"]),
        ({"name": "scale"}, ["already a node named 'scale'"]),
        ({"name": "other"}, ["the new node, 'other'"]),
        ({"inputs": [variable("typo")]}, ["no input variable named 'in'"]),
        ({"inputs": [variable("in")] * 2}, ["given twice"]),
        ({"inputs": [variable("in"), variable("b")]}, ["already a value named 'b'"]),
        ({"inputs": [("in", "nonsense", [1])]}, ["variable 'in'"]),
        ({"outputs": []}, ["at least one output"]),
        ({"sources": [("x", "x", "new", "in")] * 2}, ["connected twice"]),
        ({"operator": "Softmax", "attributes": {"axis": 0.5}}, ["'axis'", "whole numbers"]),
        ({"operator": "Softmax", "attributes": {"axis": [0, 1]}}, ["'axis'", "one value"]),
    ],
)
def test_refusals(changes, phrases):
    with refused(*phrases):
        add_relu(parse(FORK), **changes)
