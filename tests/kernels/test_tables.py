"""An embedding that is also the weights of a product is stored once, in any of their forms."""

import ml_dtypes
import numpy as np
import pytest

from onnc_wasm.kernels import policy
from tests.support.graphs import Graph, assert_close, reference
from tests.support.refusals import refused

ROWS, WIDTH = 331, 64  # The last panel has columns to spare.
MS = {"domain": "com.microsoft"}


def floats(dtype):
    def tied(g, x, ids):
        table = g.normal(ROWS, WIDTH).astype(dtype).astype(np.float32)
        return table.size * np.dtype(dtype).itemsize, g.Gather(table, ids), g.MatMul(x, table.T)

    return tied


def weights_only(dtype):
    def tied(g, x, ids):
        table = g.random.integers(0, 256, (ROWS, WIDTH), np.uint8).view(dtype)
        real = g.DequantizeLinear(table, np.float32(0.01), dtype(3))
        return table.size, g.Gather(real, ids), g.MatMul(x, g.Transpose(real))

    return tied


def integers(g, x, ids):
    table = g.random.integers(0, 256, (ROWS, WIDTH), np.uint8)
    steps = g.input(value=g.random.integers(0, 100, (1, WIDTH), np.uint8))
    return table.size, g.Gather(table, ids), g.MatMulInteger(steps, table.T, None, np.uint8(128))


def four_bits(g, x, ids):
    codes, scales = g.random.integers(0, 256, (ROWS, 32), np.uint8), g.normal(ROWS, 2)
    form = {"bits": 4, "block_size": 32, **MS}
    product = g.MatMulNBits(
        x, codes.reshape(ROWS, 2, 16), scales, K=WIDTH, N=ROWS, accuracy_level=1, **form
    )
    rows = g.GatherBlockQuantized(codes, ids, scales, gather_axis=0, quantize_axis=1, **form)
    return codes.size + 2 * scales.nbytes, rows, product


FORMS = {
    **{np.dtype(each).name: floats(each) for each in (np.float32, np.float16, ml_dtypes.bfloat16)},
    **{np.dtype(each).name: weights_only(each) for each in (np.uint8, np.int8)},
    "integers": integers,
    "4 bits": four_bits,
}


@pytest.mark.parametrize("form", FORMS)
def test_it_is_stored_once(form, monkeypatch):
    monkeypatch.setattr(policy, "MIN_STREAMED_WEIGHTS", 0)
    g = Graph(opset=21)
    ids = g.input(value=np.array([[0, 5, ROWS - 1], [-1, -ROWS, 130]]))
    stored, *outputs = FORMS[form](g, g.input(1, WIDTH), ids)
    assert g.plan(*outputs).weight_bytes < 1.2 * stored
    (rows, product), expected = g.run(*outputs), reference(g.model(*outputs), g.feeds)
    assert_close([rows], expected[:1], tolerance=0)
    assert_close([product], expected[1:], tolerance=1e-4)


@pytest.mark.parametrize("index", [ROWS, -ROWS - 1, 2**31 - 1])
def test_an_index_out_of_range_still_ends_the_run(index):
    g = Graph()
    _, *outputs = floats(np.float32)(g, g.input(1, WIDTH), g.input(value=np.int32([index])))
    with refused("index is out of range"):
        g.run(*outputs)


def test_a_table_that_differs_in_one_value_is_kept():
    g = Graph()
    weights = g.normal(WIDTH, ROWS)
    table = weights.T.copy()
    table[-1, -1] += 1
    g.check(g.Gather(table, g.input(value=np.array([-1]))), g.MatMul(g.input(1, WIDTH), weights))
