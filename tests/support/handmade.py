"""Models written directly in C, to test targets and hosts apart from the compiler."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from onnc_wasm import targets
from onnc_wasm.artifact import weight_file
from onnc_wasm.artifact.manifest import OPEN_HIGH, Dimension, Manifest, Port, Source
from onnc_wasm.support.publish import publish
from onnc_wasm.targets.toolchain import sources

WIDTH = 16
MAX_ROWS = 64
MEET, TRAP, HANG, FAULT = range(4)


def source(
    name: str,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    body: str,
    *,
    dimensions: Sequence[Dimension] = (),
    payload: bytes = b"",
    needs_libm: bool = False,
    is_open: bool = False,
) -> Source:
    """`body` defines `run`, over the bytes `in0`.., `out0`.., `payload` and the table `sizes`.

    In an open build it defines `prepare` too, and sets the `data` of the ports `in` and `out`.
    """
    weights = b"".join(weight_file.seal([payload]))
    given = {axis for port in inputs for axis in port.shape if isinstance(axis, str)}
    bounds = "".join(f"{{{size.low}, {size.high}}}, " for size in dimensions)
    code = f"""
        #include "model.h"
        static _Alignas(64) uint8_t weights[{len(weights)}], scratch[ONNC_THREADS][64];
        #define payload (weights + ONNC_WEIGHT_HEADER_BYTES)
        static int32_t sizes[{len(dimensions) + 1}];
        {_ports("in", inputs, dimensions, is_open)}
        {_ports("out", outputs, dimensions, is_open)}
        {body}
        static const uint8_t header[] = {{{", ".join(map(str, weights[:64]))}}};
        static const onnc_bounds bounds[] = {{{bounds}{{0, 0}}}};
        static void setup(void) {{}}
        static const onnc_model model = {{
          weights, sizeof weights, header, {len(inputs)}, {len(outputs)}, in, out,
          {len(dimensions)}, {len(given)}, sizes, bounds, scratch[0], sizeof scratch[0],
          setup, run, {"prepare" if is_open else "NULL"}, false, NULL, NULL, NULL}};
        ONNC_INTERNAL const onnc_model *onnc_the_model(void) {{ return &model; }}
    """
    tables = (tuple(inputs), tuple(outputs), tuple(dimensions))
    manifest = Manifest(name, *tables, len(weights), 0, is_open=is_open)
    return Source(manifest, code, needs_libm, weights)


def _ports(stem: str, ports: Sequence[Port], dimensions: Sequence[Dimension], is_open: bool) -> str:
    slots = {size.name: index for index, size in enumerate(dimensions)}
    highest = {size.name: size.high for size in dimensions}
    lines, entries = [], []
    for index, port in enumerate(ports):
        element = np.dtype(getattr(ml_dtypes, port.dtype, port.dtype)).itemsize
        size = element * math.prod(highest.get(axis, axis) for axis in port.shape)
        axes = "".join(
            f"{{0, {slots[axis]}}}, " if axis in slots else f"{{{axis}, ONNC_FIXED}}, "
            for axis in port.shape
        )
        data = "NULL" if is_open else f"{stem}{index}"
        if not is_open:
            lines.append(f"static _Alignas(64) uint8_t {data}[{size + 1}];")
        lines.append(f"static const onnc_axis {stem}{index}_axes[] = {{{axes}{{0, 0}}}};")
        entries.append(f"{{{data}, {element}, {len(port.shape)}, {stem}{index}_axes}}, ")
    return "\n".join([*lines, f"static onnc_port {stem}[] = {{{''.join(entries)}{{0}}}};"])


def kernel_files(suffix: str) -> list[str]:
    """Each C file of the runtime's kernels, or the header beside it."""
    files = (path.relative_to(sources.RUNTIME) for path in sorted(sources.RUNTIME.rglob("*.c")))
    kernels = [file for file in files if file.parts[0] not in ("host", "command")]
    assert kernels
    return [file.with_suffix(suffix).as_posix() for file in kernels]


def scales(seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=WIDTH).astype(np.float32)


def scaler(name: str = "scaler", seed: int = 0) -> Source:
    """`y = x * scales(seed)` on all threads; `positive` is the values above 0 in row `row` of y."""
    body = f"""
        static void scale(const onnc_task *task) {{
          onnc_range range = onnc_range_of(task, sizes[0] * {WIDTH});
          for (int32_t i = range.begin; i < range.end; i++)
            ((float *)out0)[i] = ((float *)in0)[i] * ((float *)payload)[i % {WIDTH}];
        }}
        static void pick(const onnc_task *task) {{
          int32_t row = *(int32_t *)in1;
          sizes[1] = task->index;
          if (row < 0 || row >= sizes[0]) {{
            onnc_fault(ONNC_INDEX_OUT_OF_RANGE);
            return;
          }}
          const float *y = (float *)out0 + row * {WIDTH};
          for (int32_t i = 0; i < {WIDTH}; i++)
            if (y[i] > 0) ((float *)out1)[sizes[1]++] = y[i];
        }}
        static void run(void) {{
          onnc_run_parallel(scale);
          if (!onnc_faulted()) onnc_run_serial(pick);
        }}
    """
    return source(
        name,
        [Port("x", "float32", ("rows", WIDTH)), Port("row", "int32", ())],
        [Port("y", "float32", ("rows", WIDTH)), Port("positive", "float32", ("found",))],
        body,
        dimensions=[Dimension("rows", 1, MAX_ROWS), Dimension("found", 0, WIDTH)],
        payload=scales(seed).tobytes(),
    )


def scaler_case(rows: int = 5, seed: int = 0) -> tuple[dict[str, Any], dict[str, Any]]:
    """Inputs for `scaler(seed=seed)`, and its outputs by numpy."""
    x = np.random.default_rng(rows).normal(size=(rows, WIDTH)).astype(np.float32)
    y = x * scales(seed)
    return {"x": x, "row": np.array(rows - 1, np.int32)}, {"y": y, "positive": y[-1][y[-1] > 0]}


def echo(ports: Sequence[Port], name: str = "echo", payload: bytes = b"") -> Source:
    """Copies each input to an output of the same name."""
    copies = "".join(f"__builtin_memcpy(out{i}, in{i}, sizeof in{i});" for i in range(len(ports)))
    inputs = [Port(port.name, port.dtype, port.shape) for port in ports]
    return source(name, inputs, ports, f"static void run(void) {{ {copies} }}", payload=payload)


def repeater() -> Source:
    """An open build: `y` is `x + offsets` over and over, `times` times, without that axis if once.

    `offsets` has as many rows as `x`, or one. All threads copy, with a bulk memory instruction.
    """
    body = f"""
        enum {{ ROWS, OFFSET_ROWS, TIMES, RANK }};
        static uint64_t row_bytes(int size) {{ return (uint64_t)sizes[size] * {WIDTH * 4}; }}
        static uint64_t inputs_end(void) {{ return 64 + row_bytes(ROWS) + row_bytes(OFFSET_ROWS); }}
        static void prepare(void) {{
          if (sizes[OFFSET_ROWS] != 1 && sizes[OFFSET_ROWS] != sizes[ROWS])
            onnc_fail(ONNC_SIZE_MISMATCH, "«add» is 100%% sure: % rows against %",
                      (int64_t[]){{sizes[ROWS], sizes[OFFSET_ROWS]}});
          if (onnc_faulted() || !onnc_reserve(inputs_end())) return;
          in[2].data = onnc_arena();
          in[0].data = onnc_arena() + 64;
          in[1].data = onnc_arena() + 64 + row_bytes(ROWS);
        }}
        static void copy(const onnc_task *task) {{
          if (task->thread >= onnc_thread_count()) __builtin_trap();
          const onnc_range range = onnc_range_of(task, sizes[TIMES]);
          const float *offsets = in[1].data;
          for (int32_t turn = range.begin; turn < range.end; turn++) {{
            float *y = (float *)((uint8_t *)out[0].data + turn * row_bytes(ROWS));
            __builtin_memcpy(y, in[0].data, (size_t)row_bytes(ROWS));
            for (int32_t i = 0; i < sizes[ROWS] * {WIDTH}; i++)
              y[i] += offsets[sizes[OFFSET_ROWS] == 1 ? i % {WIDTH} : i];
          }}
        }}
        static void run(void) {{
          const int64_t times = sizes[TIMES] = *(int32_t *)in[2].data;
          if (times < 0) onnc_fail(ONNC_SIZE_OUT_OF_RANGE, "cannot repeat % times", &times);
          if (times < 0 || !onnc_reserve(inputs_end() + times * row_bytes(ROWS))) return;
          sizes[RANK] = times == 1 ? 2 : 3;
          out[0].data = onnc_arena() + inputs_end();
          onnc_run_parallel(copy);
        }}
    """
    return source(
        "repeater",
        [
            Port("x", "float32", ("rows", WIDTH)),
            Port("offsets", "float32", ("rows'", WIDTH)),
            Port("times", "int32", ()),
        ],
        [Port("y", "float32", ("times", "rows", WIDTH), rank="rank")],
        body,
        dimensions=[
            Dimension("rows", 0, OPEN_HIGH),
            Dimension("rows'", 0, OPEN_HIGH, like="rows"),
            Dimension("times", 0, OPEN_HIGH),
            Dimension("rank", 2, 3),
        ],
        is_open=True,
    )


def repeater_case(
    rows: int, times: int, offset_rows: int = 1
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Inputs for `repeater`, and its outputs by numpy."""
    random = np.random.default_rng(rows)
    x, offsets = (random.normal(size=(n, WIDTH)).astype(np.float32) for n in (rows, offset_rows))
    y = x + offsets if times == 1 else np.tile(x + offsets, (times, 1, 1))
    return {"x": x, "offsets": offsets, "times": np.array(times, np.int32)}, {"y": y}


def meeting() -> Source:
    """A call that cannot end until both the caller and a worker have begun a part of it.

    `mode` tells the worker how to misbehave. `stacks` is an address on each one's stack.
    """
    body = f"""
        #if ONNC_THREADS > 1
        static int32_t begun[2];
        static void meet(const onnc_task *task) {{
          volatile bool is_worker = task->scratch != scratch[0];
          __atomic_store_n(&begun[is_worker], true, __ATOMIC_SEQ_CST);
          if (is_worker && *in0 == {TRAP}) __builtin_trap();
          if (is_worker && *in0 == {HANG}) __builtin_wasm_memory_atomic_wait32(sizes, 0, -1);
          if (is_worker && *in0 == {FAULT}) onnc_fault(ONNC_DIVISION_BY_ZERO);
          while (!__atomic_load_n(&begun[!is_worker], __ATOMIC_SEQ_CST)) {{}}
          ((uint32_t *)out0)[is_worker] = (uintptr_t)&is_worker;
        }}
        static void run(void) {{
          begun[0] = begun[1] = false;
          onnc_run_parallel(meet);
        }}
        #else
        static void run(void) {{ __builtin_trap(); }}
        #endif
    """
    return source("meeting", [Port("mode", "uint8", ())], [Port("stacks", "uint32", (2,))], body)


def spinner() -> Source:
    """Gives back `x`, unless that is 0: then it runs until it is interrupted."""
    body = """
        static void run(void) {
          while (!*(volatile uint8_t *)in0 && !onnc_faulted()) {}
          *out0 = *in0;
        }
    """
    ports = [Port("x", "uint8", ())]
    return source("spinner", ports, ports, body)


def in_parts(model: Source, size: int) -> Source:
    return replace(model, manifest=weight_file.in_parts(model.manifest, size))


def build(model: Source, folder: Path, **options: Any) -> Path:
    publish(folder, targets.files(model, **options))
    return folder


def assert_same(actual: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> None:
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)
