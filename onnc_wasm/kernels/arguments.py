"""The structs that several of the runtime's kernels take."""

from onnc_wasm.ir.call import Activation, Argument, Routine
from onnc_wasm.ir.primitives import Epilogue, Window, views_in
from onnc_wasm.ir.view import Buffer, View
from onnc_wasm.kernels.nests import lies_like


def float_routine(name: str, *needs: str) -> Routine:
    return Routine(name, "float/kernels.h", tuple(f"float/{file}.c" for file in (name, *needs)))


def geometry(source: View, output: View, window: Window) -> dict[str, Argument]:
    """An `onnc_geometry`."""
    return {
        "batch": source.shape[0],
        "input": source.shape[1:4],
        "output": output.shape[1:4],
        "kernel": window.kernel,
        "stride": window.strides,
        "dilation": window.dilations,
        "pad": window.pads,
        "image_step": source.strides[0],
        "step": source.strides[1:4],
    }


def finish(epilogue: Epilogue) -> dict[str, Argument]:
    """An `onnc_finish`."""
    activation = None if epilogue.activation is None else Activation(epilogue.activation)
    return {"low": epilogue.low, "high": epilogue.high, "activation": activation}


def overwritable_residual(epilogue: Epilogue, output: View, *others: View) -> tuple[Buffer, ...]:
    """Kernels read each element of a residual before they write that of the output."""
    residual = epilogue.residual
    if residual is None or not lies_like(residual, output):
        return ()
    shared = any(view.buffer is residual.buffer for view in views_in((*others, epilogue.bias)))
    return () if shared else (residual.buffer,)
