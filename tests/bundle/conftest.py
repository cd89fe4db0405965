import numpy as np
import onnx.parser
import pytest

from tests.support.bundles import bundled

_SCALER = """
    <ir_version: 10, opset_import: ["" : 21]>
    scaler (float[batch, 2] x, int64 times) => (float[batch, 2] y, int64[batch] largest) {
        factor = Cast <to = 1> (times)
        product = Mul (x, factor)
        y = Add (product, bias)
        largest = ArgMax <axis = 1, keepdims = 0> (x)
    }
"""


@pytest.fixture(scope="session")
def scaler():
    model = onnx.parser.parse_model(_SCALER)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([0.5, 1]), "bias"))
    return model


@pytest.fixture(scope="session")
def scaling(scaler, tmp_path_factory):
    """A bundle of `scaler.onnx`, which lies beside it."""
    return bundled(tmp_path_factory.mktemp("scaling"), scaler=scaler)
