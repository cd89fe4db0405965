"""Pooling, of floats and of 8-bit values."""

import math

from onnc_wasm.ir.call import KernelCall, Routine
from onnc_wasm.ir.integer import IntegerPool
from onnc_wasm.ir.primitives import Pool
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.arguments import Struct, epilogue, matrices, windows_of
from onnc_wasm.kernels.selection import Selection, calls_for


@calls_for.register
def pool_calls(pool: Pool | IntegerPool, _: Selection) -> list[KernelCall]:
    flops = pool.output.size * math.prod(pool.window.kernel)
    arguments: Struct = {}
    if isinstance(pool, Pool):
        routine, label, zero_point = Routine("pool", "float/pool.h"), f"{pool.kind} pool", None
        # Each operation here loads a value, so it takes as long as several of a product.
        parallel = policy.is_parallel(4 * flops)
    else:
        routine, label = Routine("int8_pool", "int8/pool.h"), f"int8 {pool.kind} pool"
        zero_point, parallel = pool.source_zero, policy.is_parallel(flops)
        arguments["epilogue"] = epilogue(pool.epilogue, pool.output)
    arguments["pooling"] = {
        **windows_of(pool.source, zero_point, pool.window, pool.output),
        "channels": pool.output.shape[4],
        "kind": f"ONNC_POOL_{pool.kind.upper()}",
    }
    outputs: Struct = {"output": matrices(pool.output)}
    return [KernelCall(routine, outputs, arguments, label, flops, parallel)]
