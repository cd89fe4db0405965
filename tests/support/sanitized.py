"""Runs a program natively under AddressSanitizer and UBSan, with every buffer set apart.

In a real build the buffers lie side by side, where a stray access would land in a neighbour. Here
each has its exact size, between poisoned gaps at least as long as itself.
"""

import functools
import io
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from onnc_wasm import compiler, host
from onnc_wasm.artifact import abi, weight_file
from onnc_wasm.artifact.variants import VARIANTS
from onnc_wasm.codegen.emit import emit
from onnc_wasm.plan.placement import aligned
from onnc_wasm.support.atomic import write_file
from onnc_wasm.targets.toolchain import sources, tools

TASKS = 3
_HARNESS = Path(__file__).with_suffix(".c")
_SANITIZE = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
_FLAGS = [*_SANITIZE, "-gline-tables-only", "-w", f"-DONNC_THREADS={TASKS}"]
_MIN_GAP = 4096


def is_on():
    return compiler.instantiate is instantiate


def instantiate(program, variant="cranelift", tasks=TASKS):
    """A `Model` whose every run is a new process. A sanitizer's report fails the test."""
    # The kernels get each module's own loops and tiles, though in portable C.
    target = replace(VARIANTS[variant], vector_bits=program.graph.target.vector_bits)
    return host.Model(_Process(_set_apart(program), target.flags, tasks))


@functools.cache
def clang():
    """The clang in the ziglang wheel has no runtime for AddressSanitizer."""
    names = [*(f"clang-{version}" for version in range(30, 17, -1)), "clang"]
    found = (tools.Tool((path,)) for path in map(shutil.which, names) if path)
    return next(filter(_runtime_of, found), None) or pytest.skip("no clang with sanitizers")


@functools.cache
def _runtime_of(tool):
    folder = subprocess.check_output([*tool.command, "-print-resource-dir"], text=True).strip()
    return next(Path(folder).rglob("libclang_rt.asan*.so"), None)


def _set_apart(program):
    end = weight_file.HEADER_BYTES

    def place(buffer):
        nonlocal end
        gap = aligned(max(buffer.capacity, _MIN_GAP))
        start, end = end + gap, end + 2 * gap + aligned(buffer.capacity)
        return start

    weights = {buffer: place(buffer) for buffer in program.weights}
    weight_bytes = end
    expanded = {buffer: place(buffer) for buffer in program.expanded}
    arena = {buffer: replace(old, offset=place(buffer)) for buffer, old in program.arena.items()}
    placed = {"weights": weights, "expanded": expanded, "arena": arena, "arena_offset": 0}
    return replace(program, **placed, weight_bytes=weight_bytes, memory_bytes=end)


def _tables(program):
    def table(declaration, rows):
        return f"static const {declaration}[] = {{{', '.join([*map(str, rows), '{0}'])}}};\n"

    graph = program.graph
    offsets = program.weights | program.expanded | {b: p.offset for b, p in program.arena.items()}
    needs = (f"{{call_{n}, {call.scratch_bytes}}}" for n, (_, call) in enumerate(program.calls))
    return (
        table("extent buffers", (f"{{{at}, {buffer.capacity}}}" for buffer, at in offsets.items()))
        + table("size_t input_bytes", (view.buffer.capacity for view in graph.inputs.values()))
        + table("size_t output_bytes", (view.buffer.capacity for view in graph.outputs.values()))
        + table("scratch_need scratch_needs", needs)
    )


def _executable(program, source, defines):
    """The model's own C is new each time and so unoptimised; the kernels come from the cache."""
    flags = [*_FLAGS, *defines, "-O1"]
    parts = {"model.c": source.code.encode(), "tables.h": _tables(program).encode()}
    parts |= sources.included_by(source.code)
    objects = [clang().compile(_HARNESS.read_text(), [*_FLAGS, *defines, "-O0"], parts)]
    objects += (
        clang().compile(sources.including(f), flags) for f in sources.linked_with(source.code)
    )
    # The shared runtime links in a fraction of the static one's time.
    runtime = ["-shared-libsan", f"-Wl,-rpath,{_runtime_of(clang()).parent}"]
    return clang().link(objects, [*_SANITIZE, *runtime, "-lm"])


class _Process:
    """What `host.Model` takes for an instance. The ports are arrays here, piped at each run."""

    threads = 1

    def __init__(self, program, defines, tasks):
        self._source, self._tasks = emit(program, "model"), tasks
        self.description = abi.Description(self._source.manifest)
        graph = program.graph
        self._sizes = np.zeros(4 * len(self._source.manifest.dimensions), np.uint8)
        self._ports = {
            kind: [np.zeros(view.buffer.capacity, np.uint8) for view in views.values()]
            for kind, views in (("input", graph.inputs), ("output", graph.outputs))
        }
        self._folder = tempfile.TemporaryDirectory()
        self._program = Path(self._folder.name, "sanitized")
        write_file(self._program, _executable(program, self._source, defines), executable=True)

    def view(self, function, arguments, size):
        return self._sizes if function == "sizes" else self._ports[function][arguments[0]][:size]

    def status(self, _function):
        done = subprocess.run(
            [self._program, str(self._tasks)],
            input=b"".join([self._source.weights, self._sizes, *self._ports["input"]]),
            capture_output=True,
            # Nothing is allocated but scratch, and the leak checker needs ptrace.
            env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"},
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")[:4000]
        reply, status = io.BytesIO(done.stdout), np.zeros(1, np.int32)
        for array in (status, self._sizes, *self._ports["output"]):
            assert reply.readinto(array) == array.nbytes
        return int(status[0])

    def detail(self):
        return ""

    def interrupt(self):
        """Ctrl-C reaches the process by itself."""

    def close(self):
        self._folder.cleanup()
