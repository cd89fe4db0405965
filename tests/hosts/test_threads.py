"""The pool of threads, in wasmtime and in Node."""

import gc
import subprocess
import sys
import threading

import numpy as np
import pytest

import onnc_wasm
from onnc_wasm import targets
from onnc_wasm.artifact.manifest import Port
from tests.support import handmade, node
from tests.support.handmade import FAULT, HANG, MEET, TRAP, assert_same, scaler_case
from tests.support.refusals import refused

# Each of many short calls reads what the last one wrote, across all of its parts.
RELAY = """
    static uint32_t cells[2][257], turn;
    static void step(const onnc_task *task) {
      onnc_range range = onnc_range_of(task, 257);
      for (int32_t i = range.begin; i < range.end; i++)
        cells[!turn][i] = 3 * cells[turn][256 - i] + cells[turn][i * 5 % 257] + i;
    }
    static void run(void) {
      __builtin_memcpy(cells[turn], in0, sizeof cells[0]);
      for (int i = 0; i < 3000; i++, turn = !turn) onnc_run_parallel(step);
      __builtin_memcpy(out0, cells[turn], sizeof cells[0]);
    }
"""


def mode(value):
    return {"mode": np.array(value, np.uint8)}


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("onnc-wasm")]


@pytest.mark.parametrize("threads", [1, 2, 5, 99])
def test_results_are_the_same_for_any_count(tmp_path, threads):
    port = Port("cells", "uint32", (257,))
    handmade.build(handmade.source("relay", [port], [port], RELAY), tmp_path, threads=True)
    start = cells = np.random.default_rng(threads).integers(0, 2**32, 257, np.uint32)
    places = np.arange(257, dtype=np.uint32)
    for _ in range(3000):
        cells = 3 * cells[::-1] + cells[places * 5 % 257] + places
    with onnc_wasm.load(tmp_path, threads) as model:
        assert model.threads == min(threads, 16)
        assert_same(model.run({"cells": start}), {"cells": cells})
    assert_same(node.run(tmp_path, {"cells": start}, threads=threads), {"cells": cells})


def test_workers_share_the_work_on_their_own_stacks(meeting):
    with onnc_wasm.load(meeting, 2) as model:
        results = [model.run(mode(MEET)), node.run(meeting, mode(MEET), threads=2)]
        with refused("division by zero"):
            model.run(mode(FAULT))
        results.append(model.run(mode(MEET)))
    for result in results:
        caller, worker = result["stacks"].tolist()
        assert worker - caller > 64 * 1024


def test_a_worker_that_traps_gives_an_error(meeting):
    with onnc_wasm.load(meeting, 2) as model:
        for value in (TRAP, MEET):
            with refused("a worker thread died"):
                model.run(mode(value))
    with refused("a worker thread died"):
        node.run(meeting, mode(TRAP), threads=2)


@pytest.mark.slow
def test_a_worker_that_falls_silent_gives_an_error(meeting):
    with refused("a worker thread died"):
        node.run(meeting, mode(HANG), threads=2)


def test_closing_or_dropping_a_model_frees_its_workers(threaded):
    with onnc_wasm.load(threaded, 3):
        assert len(workers()) == 2
    assert not workers()
    onnc_wasm.load(threaded, 3)
    gc.collect()
    assert not workers()


def test_closing_or_failing_to_load_frees_nodes_workers(threaded):
    script = """
        const { once } = await import("node:events"), exits = [];
        process.on("worker", (worker) => exits.push(once(worker, "exit")));
        const { load } = await import(loader), alive = setInterval(() => {}, 1000);
        await load({ threads: 2, weights: Uint8Array.of(1) }).catch(() => {});
        const model = await load({ threads: 3 });
        model.close();
        const count = (await Promise.all(exits)).length;
        clearInterval(alive);
        return [model.threads, count];
    """
    assert node.evaluate(script, loader=node.loader_of(threaded).as_uri()) == [3, 3]


def test_python_exits_with_a_model_open(threaded):
    program = "import sys, onnc_wasm; model = onnc_wasm.load(sys.argv[1], 2); print(model.threads)"
    assert subprocess.check_output([sys.executable, "-c", program, threaded], timeout=120) == b"2\n"


def test_without_shared_memory_or_a_threaded_build_there_is_one_thread(scaler, threaded):
    inputs, expected = scaler_case()
    with onnc_wasm.load(scaler, 4) as model:
        assert model.threads == 1
        assert_same(model.run(inputs), expected)
    script = """
        delete globalThis.SharedArrayBuffer;
        const model = await (await import(loader)).load({ threads: 2 });
        const { y } = model.run({ x: new Float32Array(16).fill(1), row: Int32Array.of(0) });
        return [model.threads, [...y.data]];
    """
    for folder in (scaler, threaded):
        result = node.evaluate(script, loader=node.loader_of(folder).as_uri())
        assert result == [1, handmade.scales().tolist()]


def test_a_wasi_command_has_no_threads():
    with refused("threads need the wasm target"):
        targets.files(handmade.scaler(), target="wasi", threads=True)
