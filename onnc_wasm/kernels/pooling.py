"""The call for a pooling."""

import math

from onnc_wasm.ir.call import Argument, KernelCall
from onnc_wasm.ir.primitives import Pool, pixel_stride
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.arguments import float_routine, geometry


def call(pool: Pool) -> KernelCall:
    arguments: dict[str, Argument] = {
        "source": pool.source,
        "geometry": geometry(pool.source, pool.output, pool.window),
        "channels": pool.output.shape[4],
        "output_pixel": pixel_stride(pool.output),
        "kind": f"ONNC_POOL_{pool.kind.upper()}",
    }
    flops = pool.output.size * math.prod(pool.window.kernel)
    # Each operation here loads a value, so it takes as long as several of a product.
    parallel = policy.is_parallel(4 * flops)
    outputs: dict[str, Argument] = {"output": pool.output}
    return KernelCall(
        float_routine("pool"), outputs, arguments, f"{pool.kind} pool", flops, parallel
    )
