"""Compiles and links WebAssembly modules that need no C library."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnc_wasm.toolchain import libm, tools

# Named one by one, so that a newer clang cannot bring in a feature that Safari 16.4 lacks.
_FEATURES = ("simd128", "bulk-memory", "sign-ext", "nontrapping-fptoint", "mutable-globals")
_C_FLAGS = ("--target=wasm32", "-mcpu=mvp", "-nostdlibinc", *(f"-m{name}" for name in _FEATURES))
# With the stack below all data, an overflow is a trap.
_LINK_FLAGS = ("--no-entry", "--stack-first", "-zstack-size=262144", "--no-growable-memory", "-O2")
_SHARED_MEMORY = ("--import-memory", "--shared-memory", "--export=__stack_pointer")


@dataclass(frozen=True)
class Recipe:
    """All that goes into one module."""

    units: tuple[str, ...]  # The C text of each translation unit.
    flags: tuple[str, ...]
    needs_libm: bool = False
    shared_memory: bool = False
    keep_names: bool = False  # Of functions, for profilers and debuggers.
    data: Mapping[str, Mapping[str, bytes]] = field(default_factory=dict)  # Embedded, by unit.


def modules(recipes: Sequence[Recipe]) -> list[bytes]:
    """Builds all the recipes at once."""
    clang = tools.wasm_clang()
    jobs = [
        functools.partial(clang.compile, unit, _flags(recipe), recipe.data.get(unit))
        for recipe in recipes
        for unit in recipe.units
    ]
    objects = iter(tools.in_parallel(jobs))
    return [_link(recipe, [next(objects) for _ in recipe.units]) for recipe in recipes]


def _flags(recipe: Recipe) -> list[str]:
    return [*_C_FLAGS, *(["-matomics"] if recipe.shared_memory else []), *recipe.flags]


def _link(recipe: Recipe, objects: list[bytes]) -> bytes:
    flags = [*_LINK_FLAGS, "--threads=1"]
    if recipe.needs_libm:
        objects.append(libm.library())
    if recipe.shared_memory:
        # libm is built without atomics, which is sound because it keeps no state.
        flags += [*_SHARED_MEMORY, "--no-check-features"]
    if not recipe.keep_names:
        flags += ["--strip-all", "--compress-relocations"]
    return tools.zig("wasm-ld").link(objects, flags)
