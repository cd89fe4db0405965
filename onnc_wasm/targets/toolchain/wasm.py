"""Compiles and links WebAssembly modules that need no C library."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnc_wasm.targets.toolchain import libm, tools

# Named one by one, so that a newer clang cannot bring in a feature that Safari 16.4 lacks.
_FEATURES = ("simd128", "bulk-memory", "sign-ext", "nontrapping-fptoint", "mutable-globals")
_C_FLAGS = ("--target=wasm32", "-mcpu=mvp", "-nostdlibinc", *(f"-m{name}" for name in _FEATURES))
# The stack comes first, so that an overflow is a trap; then the model's memory; then other data;
# then the arena, if it grows.
_STACK_BYTES = 256 * 1024
_LINK_FLAGS = ("--no-entry", "--stack-first", f"-zstack-size={_STACK_BYTES}", "-O2")
_SHARED_MEMORY = ("--import-memory", "--shared-memory", "--export=__stack_pointer")


@dataclass(frozen=True)
class Recipe:
    """All that goes into one module."""

    units: tuple[str, ...]  # The C text of each translation unit.
    flags: tuple[str, ...]
    # Left free at ONNC_MEMORY_ADDRESS. As an array, the model's memory would be spelled out zero by
    # zero in an object file, and wasm-ld aborts on data that points more than 2 GiB into one.
    reserved_bytes: int = 0
    needs_libm: bool = False
    shared_memory: bool = False
    growable: bool = False
    keep_names: bool = False  # Of functions, for profilers and debuggers.
    data: Mapping[str, Mapping[str, bytes]] = field(default_factory=dict)  # Embedded, by unit.
    unit_flags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Beside `flags`.


def modules(recipes: Sequence[Recipe]) -> list[bytes]:
    """Builds all the recipes at once."""
    clang = tools.wasm_clang()
    jobs = [
        functools.partial(clang.compile, unit, _flags(recipe, unit), recipe.data.get(unit))
        for recipe in recipes
        for unit in recipe.units
    ]
    objects = iter(tools.in_parallel(jobs))
    return [_link(recipe, [next(objects) for _ in recipe.units]) for recipe in recipes]


def _flags(recipe: Recipe, unit: str) -> list[str]:
    atomics = ["-matomics"] if recipe.shared_memory else []
    own = [*atomics, *recipe.flags, *recipe.unit_flags.get(unit, ())]
    return [*_C_FLAGS, f"-DONNC_MEMORY_ADDRESS={_STACK_BYTES}", *own]


def _link(recipe: Recipe, objects: list[bytes]) -> bytes:
    room = recipe.reserved_bytes
    flags = [*_LINK_FLAGS, f"--global-base={_STACK_BYTES + room}", "--threads=1"]
    flags.append(f"--max-memory={1 << 32}" if recipe.growable else "--no-growable-memory")
    if recipe.needs_libm:
        objects.append(libm.library())
    if recipe.shared_memory:
        # libm is built without atomics, which is sound because it keeps no state.
        flags += [*_SHARED_MEMORY, "--no-check-features"]
    if not recipe.keep_names:
        flags.append("--strip-all")
        if room < 1 << 30:  # wasm-ld would misspell the addresses of data above 2 GiB.
            flags.append("--compress-relocations")
    return tools.zig("wasm-ld").link(objects, flags)
