import numpy as np
import onnx
import pytest

from onnc_wasm.tools.detect.clues import gather_clues, pixel_range


@pytest.mark.parametrize(
    ("nodes", "white"),
    [
        ("y = Conv(x, one)", 1),
        ("a = Mul(x, small)  b = Add(a, half)  y = Conv(b, one)", 255),  # The zoo's Tiny YOLO v2.
        ("a = Mul(small, x)  y = Conv(a, one)", 255),
        ("c = Constant<value_float = 255.0>()  a = Transpose(x)  y = Div(a, c)", 255),
        ("c = Constant<value = int64 {255}>()  d = Cast<to = 1>(c)  y = Div(x, d)", 255),
        ("a = ImageScaler<scale = 0.0039>(x)  y = Conv(a, one)", 255),
        ("a = Sub(x, mean)  y = Conv(a, one)", 255),
        ("a = Sub(x, half)  b = Div(a, half)  y = Conv(b, one)", 1),
        ("a = Div(x, small)  b = Sub(a, mean)  c = Mul(b, small)  y = Conv(c, one)", 1),
        ("a = Conv(x, one)  y = Mul(a, small)", 1),
    ],
)
def test_the_pixel_range_follows_from_what_comes_before_the_first_layer(nodes, white):
    graph = onnx.parser.parse_graph(f"""
        g (float[1, 1, 8, 8] x) => (float[1, 1, 8, 8] y)
        <float small = {{0.0039}}, float half = {{0.5}}, float mean = {{104}},
         float[1, 1, 1, 1] one = {{1}}>
        {{ {nodes} }}""")
    assert pixel_range(graph, "x") == white


@pytest.mark.parametrize(
    ("metadata", "node", "has_exp", "classes"),
    [
        ("", "Exp(x)", True, None),
        ("", "Mod(x, seven)", False, 7),
        (""", metadata_props: ["names": "['cat', 'dog']"]""", "Mod(x, seven)", False, 2),
    ],
)
def test_what_a_model_tells_of_its_head(metadata, node, has_exp, classes):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13] {metadata}>
        g (float[1] x) => (float[1] y) <int64 seven = {{7}}> {{ y = {node} }}""")
    clues = gather_clues(model, np.float32([np.nan]))
    assert (clues.output, clues.has_exp, clues.classes) == (None, has_exp, classes)
