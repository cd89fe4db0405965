"""Long use leaves memory flat."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from onnc_wasm.artifact.manifest import Port
from tests.support import handmade, node

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's /proc"),
]

MEBIBYTE = 1 << 20
# A leak of the weights in each load, or of a tensor in each run, would be ten times this or more.
NOISE = 20 * MEBIBYTE

IN_PYTHON = """
import json, os, sys
import numpy as np
import onnc_wasm

folder, threads = sys.argv[1], int(sys.argv[2])
feeds = {"x": np.ones(16384, np.float32)}

def growth(action, count):
    resident = []
    for repeats in (count // 10, count):
        for _ in range(repeats):
            action()
        with open("/proc/self/statm") as file:
            resident.append(int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
    return resident[1] - resident[0]

def load_and_close():
    with onnc_wasm.load(folder, threads) as model:
        model.run(feeds)
    closed.append(model)

closed, model = [], onnc_wasm.load(folder, threads)
print(json.dumps([growth(lambda: model.run(feeds), 10_000), growth(load_and_close, 200)]))
"""

IN_NODE = """
    const { load } = await import(loader), x = new Float32Array(16384).fill(1), closed = [];
    // Collecting as we go keeps the allocator's high-water mark from passing for a leak.
    const collect = async () => {
      gc();
      await new Promise((resolve) => setTimeout(resolve, 20));
      gc();
      return process.memoryUsage.rss();
    };
    const growth = async (action, count) => {
      const resident = [];
      for (let tenth = 0; tenth < 11; tenth++) {
        for (let i = 0; i < count / 10; i++) await action();
        resident.push(await collect());
      }
      return Math.min(...resident.slice(-3)) - resident[0];
    };
    const loadAndClose = async () => {
      const model = await load({ threads });
      model.run(x);
      model.close();
      closed.push(model);
    };
    const model = await load({ threads });
    return [await growth(() => model.run(x), 10_000), await growth(loadAndClose, 200)];
"""


def build(folder, **options):
    source = handmade.echo([Port("x", "float32", (16384,))], payload=b"\1" * 2 * MEBIBYTE)
    return handmade.build(source, folder, **options)


@pytest.mark.parametrize(("target", "threads"), [("wasm", 1), ("wasm", 2), ("native", 1)])
def test_python(tmp_path, target, threads):
    build(tmp_path, target=target, threads=threads > 1)
    said = subprocess.check_output([sys.executable, "-c", IN_PYTHON, tmp_path, str(threads)])
    after_runs, after_loads = json.loads(said)
    assert after_runs < NOISE and after_loads < NOISE


@pytest.mark.parametrize("threads", [1, 2])
def test_node(tmp_path, threads):
    loader = node.loader_of(build(tmp_path, threads=threads > 1)).as_uri()
    after_runs, after_loads = node.evaluate(
        IN_NODE, flags=["--expose-gc"], loader=loader, threads=threads
    )
    assert after_runs < NOISE and after_loads < NOISE
