"""Calls the C routines for the few jobs that no composition of primitives does well."""

from onnc_wasm.ir.call import Argument, KernelCall, Routine
from onnc_wasm.lower.algebra import trace
from onnc_wasm.lower.algebra.tensor import Tensor


def call(name: str, output: Tensor, scratch_bytes: int = 0, **arguments: Argument) -> Tensor:
    """One of special/kernels.h, which fills `output`."""
    routine = Routine(name, "special/kernels.h", (f"special/{name}.c",))
    label = name.replace("_", " ")
    outputs: dict[str, Argument] = {"output": output}
    trace.emit(
        KernelCall(routine, outputs, arguments, label, parallel=True, scratch_bytes=scratch_bytes)
    )
    return output
