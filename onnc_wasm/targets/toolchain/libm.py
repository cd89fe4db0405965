"""The maths of wasi-libc, built from the sources in the ziglang wheel.

Zig builds the whole C library on first use, which takes half a minute. A model needs only these
parts of it, and the linker keeps only the functions that the model calls.
"""

import functools

from onnc_wasm.targets.toolchain import tools

# Zig has rewritten the rest of libm (sin, exp, log, fmod, tanh...) in these two files.
_ZIG_FILES = ("compiler_rt.zig", "c.zig")
_MUSL_FILES = """
    acosh asinf asinh asinhf atan2 atan2f atanh atanhf erf erff expm1 expm1f fma fmaf ldexp ldexpf
    nextafter nextafterf pow powf remainder remainderf remquo remquof scalbn scalbnf sinh sinhf
    exp_data exp2f_data pow_data powf_data __expo2 __expo2f __math_divzero __math_divzerof
    __math_invalid __math_invalidf __math_oflow __math_oflowf __math_uflow __math_uflowf
    __math_xflow __math_xflowf
""".split()  # noqa: SIM905
_WASI = "libc/wasi/libc-top-half/musl"
_MUSL = "libc/musl"
_HEADER_FOLDERS = (
    f"{_WASI}/src/include",
    f"{_MUSL}/src/include",
    f"{_WASI}/src/internal",
    f"{_MUSL}/src/internal",
    f"{_WASI}/arch/wasm32",
    "libc/include/wasm-wasi-musl",
    "libc/include/generic-musl",
    "include",
)


@functools.cache
def library() -> bytes:
    """One relocatable object."""
    jobs = [functools.partial(_zig_object, name) for name in _ZIG_FILES]
    jobs += [functools.partial(_musl_object, name) for name in _MUSL_FILES]
    return tools.zig("wasm-ld").link(tools.in_parallel(jobs), ["--relocatable"])


def _zig_object(name: str) -> bytes:
    source = tools.zig_folder() / "lib" / name
    flags = ["-target", "wasm32-wasi", "-lc", "-OReleaseFast", "-fstrip", "-fno-builtin"]
    flags += ["-ffunction-sections", "-fdata-sections"]
    return tools.zig("build-obj").make([*flags, str(source), "-femit-bin=output"], {})


def _musl_object(name: str) -> bytes:
    root = tools.zig_folder() / "lib"
    places = (root / tree / "src" / "math" / f"{name}.c" for tree in (_WASI, _MUSL))
    source = next(place for place in places if place.exists())
    flags = ["--target=wasm32-wasip1", "-O2", "-w", "-nostdinc", "-fno-builtin"]
    flags += [f"-I{root / folder}" for folder in _HEADER_FOLDERS]
    return tools.zig("clang").make([*flags, "-c", str(source), "-o", "output"], {})
