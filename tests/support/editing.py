"""Small models in ONNX's text form, and onnxruntime as the judge of an edit."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from onnc_wasm import edit


def parse(graph: str, opset: int = 17, ir_version: int = 8, imports: str = "") -> onnx.ModelProto:
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}{imports}]>'
    return onnx.parser.parse_model(f"{header}\n{graph}")


def run(model: onnx.ModelProto, **feeds: np.ndarray) -> dict[str, np.ndarray]:
    """The model must pass the checker too, and take exactly these inputs."""
    assert edit.check(model) is None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert [port.name for port in session.get_inputs()] == list(feeds)
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


def assert_gives(model: onnx.ModelProto, feeds: dict[str, np.ndarray], **expected) -> None:
    outputs = run(model, **feeds)
    assert list(outputs) == list(expected)
    for name, values in expected.items():
        assert outputs[name].shape == np.shape(values)
        np.testing.assert_allclose(outputs[name], values, rtol=1e-5, atol=1e-5)


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def random_graph(seed: int, nodes: int = 12) -> onnx.ModelProto:
    """From `x` to `y`, both of 2x3, through values v0, v1, ... that fork and join."""
    random = np.random.default_rng(seed)
    values, lines = ["x"], []
    for index in range(nodes):
        operator = random.choice(["Add", "Sub", "Max", "Tanh", "Neg"])
        other = [] if operator in ("Tanh", "Neg") else [random.choice(values)]
        lines.append(f"[n{index}] v{index} = {operator}({', '.join([values[-1], *other])})")
        values.append(f"v{index}")
    return parse(
        f"g (float[2,3] x) => (float[2,3] y) {{ {' '.join(lines)} y = Sin({values[-1]}) }}"
    )


BRANCHING = """
g (float[2,3] x, bool flag) => (float[2,3] y) {
    [negate] a = Neg(x)
    [choose] y = If(flag) <
        then_branch = yes () => (float[2,3] t) { t = Abs(a) },
        else_branch = no () => (float[2,3] e) { e = Add(a, a) }>
}"""
