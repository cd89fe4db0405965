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
from onnc_wasm.host import feeds
from onnc_wasm.ir import sizes
from onnc_wasm.ir.program import calls_in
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
    planned = program.graph.target
    target = replace(
        VARIANTS[variant], vector_bits=planned.vector_bits, wide_bits=planned.wide_bits
    )
    return host.Model(_Process(_set_apart(program), target, tasks))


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
    arena = program.arena
    if not program.graph.is_open:
        arena = {buffer: replace(old, offset=place(buffer)) for buffer, old in arena.items()}
    placed = {"weights": weights, "expanded": expanded, "arena": arena, "arena_offset": 0}
    return replace(program, **placed, weight_bytes=weight_bytes, memory_bytes=end)


def _tables(program):
    def table(declaration, rows):
        return f"static const {declaration}[] = {{{', '.join([*map(str, rows), '{0}'])}}};\n"

    graph, offsets = program.graph, program.weights | program.expanded
    if not graph.is_open:
        offsets |= {buffer: place.offset for buffer, place in program.arena.items()}
    calls = calls_in([*program.setup, *(step for each in graph.versions for step in each.steps)])
    # Scratch whose size is open is a region.
    needs = (0 if call.scratch else sizes.high(call.scratch_bytes) for _, call in calls)
    return table(
        "extent buffers", (f"{{{at}, {buffer.capacity}}}" for buffer, at in offsets.items())
    ) + table(
        "scratch_need scratch_needs", (f"{{call_{n}, {need}}}" for n, need in enumerate(needs))
    )


def _executable(program, source, target):
    """The model's own C is new each time and so unoptimised; the kernels come from the cache."""
    flags = [*_FLAGS, "-O1", "-DONNC_SPLITS_ROWS=1"]
    parts = {"model.c": source.code.encode(), "tables.h": _tables(program).encode()}
    parts |= sources.included_by(source.code)
    parts["regions.h"] = _HARNESS.with_name("sanitized_regions.h").read_bytes()
    objects = [clang().compile(_HARNESS.read_text(), [*_FLAGS, *target.flags, "-O0"], parts)]
    objects += (
        clang().compile(sources.including(file), [*flags, *target.for_file(file).flags])
        for file in sources.linked_with(source.code)
    )
    # The shared runtime links in a fraction of the static one's time.
    runtime = ["-shared-libsan", f"-Wl,-rpath,{_runtime_of(clang()).parent}"]
    return clang().link(objects, [*_SANITIZE, *runtime, "-lm"])


class _Process:
    """What `host.Model` takes for an instance. The ports are arrays here, piped at each run."""

    threads = 1

    def __init__(self, program, target, tasks):
        self._source, self._tasks = emit(program, "model"), tasks
        self.description = abi.Description(self._source.manifest)
        self._sizes = np.zeros(4 * len(self._source.manifest.dimensions), np.uint8)
        self._ports = {}  # By number, with outputs counting on from inputs.
        self._folder = tempfile.TemporaryDirectory()
        self._program = Path(self._folder.name, "sanitized")
        write_file(self._program, _executable(program, self._source, target), executable=True)

    def has(self, function):
        return False

    def view(self, function, arguments, size):
        if function == "sizes":
            return self._sizes
        first = len(self._source.manifest.inputs) if function == "output" else 0
        return self.port(first + arguments[0], size)

    def port(self, index, size):
        if index not in self._ports or len(self._ports[index]) < size:
            self._ports[index] = np.zeros(size, np.uint8)
        return self._ports[index][:size]

    def _at_these_sizes(self, ports, first):
        names = (dimension.name for dimension in self._source.manifest.dimensions)
        values = dict(zip(names, self._sizes.view(np.int32).tolist(), strict=True))
        return [self.port(i, feeds.byte_count(port, values)) for i, port in enumerate(ports, first)]

    def status(self, function):
        if function == "prepare":
            return 0
        manifest = self._source.manifest
        inputs = self._at_these_sizes(manifest.inputs, 0)
        done = subprocess.run(
            [self._program, str(self._tasks)],
            input=b"".join([self._source.weights, self._sizes, *inputs]),
            capture_output=True,
            # Nothing is allocated but scratch, and the leak checker needs ptrace.
            env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"},
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")[:4000]
        reply, status = io.BytesIO(done.stdout), np.zeros(1, np.int32)
        reply.readinto(status), reply.readinto(self._sizes)
        for array in () if status[0] else self._at_these_sizes(manifest.outputs, len(inputs)):
            assert reply.readinto(array) == array.nbytes
        return int(status[0])

    def detail(self):
        return ""

    def interrupt(self):
        """Ctrl-C reaches the process by itself."""

    def close(self):
        self._folder.cleanup()
