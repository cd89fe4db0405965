"""float16 and bfloat16: stored small, computed in float32."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnc_wasm import compiler
from tests.support.cases import Cases, both_ways, ints

halves = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


@halves
def test_a_chain_rounds_only_at_its_end_and_at_casts(dtype):
    g, to = Cases(), onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    small, large = np.array([0.125, 0.75], dtype), np.array(4096, dtype)
    total = g.Add(g.input(value=small), large)
    g.expect(g.Sub(g.Transpose(total), large), small)
    g.expect(total, np.array([4096, 4096], dtype))
    rounded = g.Cast(g.Cast(total, to=onnx.TensorProto.FLOAT), to=to)
    g.expect(g.Sub(rounded, large), np.zeros(2, dtype))
    g.verify(0)


@halves
def test_every_bit_pattern_survives_a_round_trip(dtype):
    g, to = Cases(), onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = g.Cast(g.input(value=values), to=onnx.TensorProto.FLOAT)
    between = g.normal(4096) * np.float32(10) ** g.random.integers(-9, 6, 4096).astype(np.float32)
    with np.errstate(all="ignore"):
        g.expect(wide, values.astype(np.float32))
        g.expect(g.Cast(wide, to=to), values)
        g.expect(g.Cast(g.input(value=between), to=to), between.astype(dtype))
        g.verify(0)


@halves
@both_ways
def test_a_network_of_halves_follows_its_float32_twin(dtype, varies):
    def network(element):
        g = Cases(22, varies)

        def values(*shape):
            return g.normal(*shape).astype(dtype).astype(element)

        x = g.sized(value=values(2, 8, 6, 7), axes=[0, 2, 3])
        y = g.Relu(g.Conv(x, values(16, 8, 3, 3), values(16), pads=[1, 1, 1, 1]))
        y = g.Flatten(g.GlobalAveragePool(g.Concat(y, x, axis=1)))
        y = g.Add(g.MatMul(y, values(24, 20)), g.Gather(values(30, 20), g.input(value=ints(7))))
        return g.run(g.LayerNormalization(y, values(20)), g.ArgMax(y, axis=1), dims=g.dims)

    (result, places), (exact, exact_places) = network(dtype), network(np.float32)
    assert result.dtype == dtype
    np.testing.assert_allclose(result.astype(float), exact, float(ml_dtypes.finfo(dtype).eps), 1e-5)
    np.testing.assert_array_equal(places, exact_places)


@halves
def test_weights_are_stored_as_halves(dtype):
    g = Cases(22)
    filters, matrix = g.normal(64, 64, 3, 3).astype(dtype), g.normal(14, 2000).astype(dtype)
    x = g.input(value=g.normal(1, 64, 16, 16).astype(dtype))
    program = compiler.plan(g.model(g.MatMul(g.Conv(x, filters), matrix)))
    assert program.weight_bytes < 1.02 * (filters.nbytes + matrix.nbytes)


def test_float32_weights_beside_halves_lose_nothing():
    g = Cases()
    coarse, fine = g.normal(32, 32).astype(np.float16), g.normal(32, 32)
    x = g.input(value=np.eye(32, dtype=np.float32))
    g.expect(g.MatMul(x, g.Cast(coarse, to=onnx.TensorProto.FLOAT)), coarse.astype(np.float32))
    g.expect(g.MatMul(x, fine), fine)
    g.verify(0)
