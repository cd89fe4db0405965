import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from models.digits import MODEL, SAMPLE
from onnc_wasm.edit import extract, merge
from tests.support.editing import BRANCHING, assert_gives, noise, parse, random_graph, run
from tests.support.refusals import refused
from tests.support.shared import shared

X, OTHER = noise(2, 3), noise(2, 3, seed=1)
TWO_BY_TWO = """
g (float[2,3] a, float[2,3] b) => (float[2,3] sum, float[2,3] difference) {
    [add] sum = Add(a, b)
    [subtract] difference = Sub(a, b)
}"""


def sizes(port):
    return [size.dim_param or size.dim_value for size in port.type.tensor_type.shape.dim]


@pytest.mark.parametrize("seed", range(12))
def test_a_model_cut_anywhere_and_glued_again_is_the_same(seed):
    model = random_graph(seed)
    tail = extract(model, inputs=[f"v{seed}"])
    head = extract(model, outputs=[port.name for port in tail.graph.input])
    assert_gives(tail, run(head, x=X), **run(model, x=X))
    assert_gives(merge(head, tail), {"x": X}, **run(model, x=X))


@pytest.mark.parametrize("seed", range(6))
def test_models_whose_names_all_clash_run_one_after_the_other(seed):
    first, second = random_graph(seed), random_graph(seed + 100)
    assert_gives(merge(first, second), {"x": X}, **run(second, x=run(first, x=X)["y"]))


def test_unconnected_ports_stay_and_are_numbered_when_they_clash():
    model = merge(parse(TWO_BY_TWO), parse(TWO_BY_TWO), [("sum", "a")])
    assert_gives(
        model,
        {"a": X, "b": OTHER, "b_2": 3 * X},
        difference=X - OTHER,
        sum=4 * X + OTHER,
        difference_2=OTHER - 2 * X,
    )


def test_one_output_feeds_two_inputs():
    model = merge(random_graph(0), parse(TWO_BY_TWO), [("y", "a"), ("y", "b")])
    assert_gives(model, {"x": X}, sum=2 * run(random_graph(0), x=X)["y"], difference=0 * X)


def test_merging_renames_inside_branches():
    model = merge(parse(BRANCHING), parse(BRANCHING), [("y", "x")])
    feeds = {"x": X, "flag": np.array(True), "flag_2": np.array(False)}
    assert_gives(model, feeds, y=-2 * np.abs(X))


@pytest.mark.parametrize("order", [1, -1])
def test_an_older_opset_keeps_its_meaning(order):
    # Before opset 13, Softmax runs over all the axes from `axis` on.
    text = "g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis = 1>(x) }"
    first, second = [parse(text, opset=11, ir_version=6), parse(text, opset=17)][::order]
    x = 3 * noise(2, 3, 4)
    assert_gives(merge(first, second), {"x": x}, **run(second, x=run(first, x=x)["y"]))


def test_functions_of_one_name_stay_apart():
    def calling(operator):
        text = f"""g (float[2,3] x) => (float[2,3] y) {{ y = local.F(x) }}
            <domain: "local", opset_import: ["" : 17]> F (a) => (b) {{ b = {operator}(a) }}"""
        return parse(text, imports=', "local" : 1')

    assert_gives(merge(calling("Sin"), calling("Abs")), {"x": X}, y=np.abs(np.sin(X)))


def test_named_sizes_follow_the_connection_and_are_otherwise_kept_apart():
    first = parse("g (float[N,M] x) => (float[N,M] y) { y = Neg(x) }")
    second = parse("g (float[B,3] p, float[3,N] q) => (float[B,N] r) { r = MatMul(p, q) }")
    model = merge(first, second, [("y", "p")])
    assert sizes(model.graph.output[0]) == ["N", "N_2"]
    assert_gives(model, {"x": X, "q": noise(3, 5)}, r=-X @ noise(3, 5))


@pytest.mark.parametrize(
    ("second", "connections", "phrases"),
    [
        (TWO_BY_TWO, [], ["say which", "['y']", "['a', 'b']"]),
        (TWO_BY_TWO, [("z", "a")], ["no output of the first model named 'z'"]),
        (TWO_BY_TWO, [("y", "c")], ["no input of the second model named 'c'"]),
        (TWO_BY_TWO, [("y", "a"), ("y", "a")], ["connected twice"]),
        ("g (float[2,4] x) => (float[2,4] z) { z = Neg(x) }", [], ["2x3", "2x4"]),
        ("g (float[6] x) => (float[6] z) { z = Neg(x) }", [], ["2x3", "6"]),
        ("g (int32[2,3] x) => (int32[2,3] z) { z = Neg(x) }", [], ["FLOAT", "INT32"]),
    ],
)
def test_merge_refusals(second, connections, phrases):
    with refused(*phrases):
        merge(random_graph(0), parse(second), connections)


def test_extracting_drops_the_nodes_and_weights_of_the_rest():
    features = extract(MODEL, outputs=["maxpool2_out"])
    assert [node.op_type for node in features.graph.node] == ["Conv", "Relu", "MaxPool"]
    assert len(features.graph.initializer) == 2
    assert sizes(features.graph.output[0]) == [1, 16, 4, 4]
    image = np.load(SAMPLE)
    classifier = extract(MODEL, inputs=["maxpool2_out"])
    assert_gives(classifier, run(features, image=image), **run(onnx.load(MODEL), image=image))


def test_extracting_sees_what_a_branch_reads():
    model = extract(parse(BRANCHING), inputs=["a"])
    assert_gives(model, {"a": X, "flag": np.array(False)}, y=2 * X)


def test_cutting_at_one_of_a_nodes_outputs():
    text = "g (float[4] x) => (float[2] y) { a, b = Split(x) y = Sub(a, b) }"
    model = extract(parse(text), inputs=["a"])
    assert_gives(model, {"a": noise(2, seed=1), "x": noise(4)}, y=noise(2, seed=1) - noise(4)[2:])


def test_a_weight_can_become_an_input():
    text = "g (float[2,3] x) => (float[2,3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }"
    assert_gives(extract(parse(text), inputs=["w"]), {"w": noise(3), "x": X}, y=X * noise(3))


def test_an_old_file_that_lists_its_weights_as_inputs():
    file = shared("models", "mnist-8", "model.onnx")
    model = merge(
        extract(file, outputs=["ReLU32_Output_0"]), extract(file, inputs=["ReLU32_Output_0"])
    )
    feeds = {"Input3": noise(1, 1, 28, 28)}
    assert_gives(model, feeds, **run(onnx.load(file), **feeds))


def test_extract_refusals():
    with refused("no value named 'v100'", "did you mean", "'v10'"):
        extract(random_graph(0), outputs=["v100"])
    with refused("no output depends on 'v5'"):
        extract(random_graph(0), inputs=["v5"], outputs=["v2"])
    text = "g (float[2] x) => (float[2] y) { a = unknown.Op(x) y = Neg(a) }"
    with refused("the type of 'a'"):
        extract(parse(text, imports=', "unknown" : 1'), outputs=["a"])


def test_what_only_a_dropped_branch_read_goes_too():
    model = extract(merge(parse(BRANCHING), parse(TWO_BY_TWO), [("y", "a")]), inputs=["y"])
    assert [node.op_type for node in model.graph.node] == ["Add", "Sub"]
    assert_gives(model, {"y": X, "b": OTHER}, sum=X + OTHER, difference=X - OTHER)


def test_a_branch_that_returns_an_outer_value_as_it_is():
    model = parse(BRANCHING)
    branch = model.graph.node[1].attribute[0].g
    del branch.node[:]
    branch.output[0].name = "a"
    assert_gives(extract(model), {"x": X, "flag": np.array(True)}, y=-X)


def test_sparse_weights_and_constants_survive():
    def sparse(name):
        parts = (np.float32([5]), name), (np.int64([1]), "places")
        return onnx.helper.make_sparse_tensor(*(from_array(*part) for part in parts), [3])

    model = parse("g (float[2,3] x) => (float[2,3] y) { y = Sum(x, w, c) }")
    model.graph.sparse_initializer.append(sparse("w"))
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["c"], sparse_value=sparse("")))
    assert_gives(extract(model), {"x": X}, y=X + np.float32([0, 10, 0]))


def calling_twice(body, opset):
    text = f"""g (float[2,3] x) => (float[2,3] y) {{ t = local.F(x)  y = local.F(t) }}
        <domain: "local", opset_import: ["" : {opset}]> F (a) => (b) {{ {body} }}"""
    return parse(text, imports=', "local" : 1')


def test_inlining_keeps_names_apart_and_minds_a_functions_opset():
    model = merge(calling_twice("t = Sin(a)  b = Sin(t)", 13), parse(TWO_BY_TWO), [("y", "a")])
    y = np.sin(np.sin(np.sin(np.sin(X))))
    assert_gives(model, {"x": X, "b": OTHER}, sum=y + OTHER, difference=y - OTHER)
    with refused("Softmax at their opset, 11", "17"):
        merge(calling_twice("b = Softmax(a)", 11), random_graph(0))


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ("y = Neg(lost)", "'lost'"),
        ("a = Neg(y)  y = Neg(a)", "cycle"),
        ("y = Neg(x)  y = Abs(x)", "'y'"),
    ],
)
def test_a_broken_graph_is_refused(body, phrase):
    with refused(phrase):
        extract(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"))
