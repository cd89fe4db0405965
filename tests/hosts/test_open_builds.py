"""Open builds in every host, with a model written by hand."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import onnc_wasm
from onnc_wasm import Error
from onnc_wasm.artifact.manifest import OPEN_HIGH, Dimension, Port
from onnc_wasm.formats.array_files import write_tensor_file
from onnc_wasm.host import run_command
from onnc_wasm.host.command import run_executable
from onnc_wasm.targets.toolchain import tools
from tests.released.format1 import Host
from tests.support import handmade, node, web
from tests.support.handmade import assert_same, repeater_case

# Rows, times and the offsets' rows: growing in `prepare`, growing in `run`, shrinking, and empty.
SIZES = [(3, 2, 1), (9000, 1, 9000), (700, 90, 1), (700, 2, 1), (0, 4, 0), (5, 0, 5), (1, 1, 1)]
HOSTS = [("wasm", 1), ("wasm", 3), ("wasi", 1), ("native", 1), ("native", 3)]


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    return {
        target: handmade.build(
            handmade.repeater(), tmp_path_factory.mktemp(target), target=target, threads=threads
        )
        for target, threads in (("wasm", True), ("wasi", False), ("native", True))
    }


def check(model, *sizes):
    inputs, expected = repeater_case(*sizes)
    assert_same(model.run(inputs), expected)


@pytest.mark.parametrize(("target", "threads"), HOSTS)
def test_one_model_runs_at_every_size(builds, target, threads):
    with onnc_wasm.load(builds[target], threads) as model:
        assert (model.manifest, model.threads) == (handmade.repeater().manifest, threads)
        assert model.manifest.format == 2
        for sizes in SIZES:
            check(model, *sizes)


@pytest.mark.parametrize(("target", "threads"), HOSTS)
def test_a_failure_says_why_and_the_next_run_works(builds, target, threads):
    inputs, _ = repeater_case(3, 2)
    failures = {
        "fit together: «add» is 100% sure: 3 rows against 2$": {"offsets": inputs["x"][:2]},
        "cannot repeat -2147483648 times$": {"times": np.int32(-(2**31))},
        r"^out of memory: the run needs at least 1920\d{8} bytes, .* 4 GiB$": {"times": 10**9},
    }
    with onnc_wasm.load(builds[target], threads) as model:
        for message, change in failures.items():
            for _ in range(2):
                with pytest.raises(Error, match=message):
                    model.run(inputs | change)
            check(model, 3, 2)


@pytest.mark.parametrize(("target", "threads"), HOSTS)
@pytest.mark.parametrize("sizes", [(100_000, 0), (1000, 100)], ids=["prepare", "run"])
def test_a_run_that_passes_the_cap_says_what_would_do(builds, target, threads, sizes):
    with onnc_wasm.load(builds[target], threads, max_memory=5_000_000) as model:
        with pytest.raises(Error, match=r"out of memory: .* the cap is 5000000$") as caught:
            check(model, *sizes)
        check(model, 3, 2)
    needed = int(re.search(r"at least (\d+)", str(caught.value))[1])
    with onnc_wasm.load(builds[target], threads, max_memory=needed) as model:
        check(model, *sizes)


def test_a_cap_below_what_a_build_starts_with_is_refused_at_once(builds, scaler):
    for folder in (builds["wasm"], builds["native"], scaler):
        with pytest.raises(Error, match=r"the model needs at least \d+ bytes, and the cap is 9$"):
            onnc_wasm.load(folder, max_memory=9)
    for cap in (0, -1, 1e9, "1G"):
        with pytest.raises(Error, match="max_memory must be a positive integer"):
            onnc_wasm.load(scaler, max_memory=cap)
    for cap in (3 << 30, 1 << 70):
        with onnc_wasm.load(builds["wasm"], max_memory=cap) as model:
            check(model, 700, 90)


def test_a_host_of_the_first_format_refuses_it(builds):
    with pytest.raises(AssertionError):
        Host(builds["wasm"] / "repeater.wasm")


@pytest.mark.parametrize("target", ["wasi", "native"])
def test_the_command(builds, target, tmp_path):
    folder, tensors, result = builds[target], tmp_path / "in.tensor", tmp_path / "out"
    files = (tensors, folder / "repeater.weight", result)

    def run(inputs, cap=None):
        write_tensor_file(tensors, inputs.values())
        if target == "wasi":
            run_command(folder / "repeater.wasm", *files, max_memory=cap)
        else:
            run_executable(folder / "repeater", *files, max_memory=cap)
        return result.read_bytes()

    for sizes in SIZES[1::2]:
        inputs, expected = repeater_case(*sizes)
        assert run(inputs, 1 << 50) == expected["y"].tobytes()
    with pytest.raises(Error, match=r"in.tensor: the sizes .* 3 rows against 2$"):
        run(repeater_case(3, 1)[0] | {"offsets": np.zeros((2, 16), np.float32)})
    with pytest.raises(Error, match=r"needs at least \d{7} bytes, and the cap is 5000000$"):
        run(repeater_case(1000, 100)[0], 5_000_000)


@pytest.mark.slow
def test_the_library_in_a_process_with_little_address_space(builds, tmp_path):
    (tmp_path / "main.c").write_text("""
        #include "repeater.h"
        #include <stdio.h>
        #include <sys/resource.h>
        static void say(int status) { printf("%d %s\\n", status, repeater_model_detail()); }
        static void run(int times) {
          *(int32_t *)repeater_model_input(2) = times;
          say(repeater_model_run());
        }
        int main(int count, char **arguments) {
          setrlimit(RLIMIT_AS, &(struct rlimit){1 << 28, 1 << 28});
          int32_t *sizes = repeater_model_sizes();
          say(repeater_model_prepare());
          repeater_model_load(arguments[count - 1]);
          say(repeater_model_run());
          sizes[0] = sizes[1] = 1024;
          say(repeater_model_prepare());
          run(8192);
          sizes[0] = 1 << 30;
          run(1);
          sizes[0] = 1024;
          run(2);
          repeater_model_release();
          say(repeater_model_run());
          say(repeater_model_prepare());
          run(2);
        }
    """)
    folder = builds["native"]
    line = [*tools.native_compiler().command, "-I", folder, "main.c", folder / "librepeater.a"]
    subprocess.run([*line, "-o", "main"], cwd=tmp_path, check=True)
    said = subprocess.check_output([tmp_path / "main", folder / "repeater.weight"], text=True)
    assert [int(line.split()[0]) for line in said.splitlines()] == [3, 11, 0, 10, 11, 0, 11, 0, 0]
    assert "which the host did not give" in said


def test_sizes_of_one_name_are_equal_where_nothing_tells(tmp_path):
    ports = [Port("ids", "uint8", ("b", "n")), Port("mask", "uint8", ("b'", "n'"))]
    names = {"b": None, "n": None, "b'": "b", "n'": "n"}
    sizes = [Dimension(name, 0, OPEN_HIGH, like) for name, like in names.items()]
    body = """
        static void prepare(void) { if (onnc_reserve(99)) in[0].data = in[1].data = onnc_arena(); }
        static void run(void) { out[0].data = sizes; }
    """
    outputs = [Port("sizes", "int32", (4,))]
    source = handmade.source("m", ports, outputs, body, dimensions=sizes, is_open=True)
    script = """
        const model = await (await import(loader)).load(), data = new Uint8Array(6);
        const run = (ids, mask) => [...model.run({ ids, mask }).sizes.data];
        const wide = { data, shape: [2, 3] }, tall = { data, shape: [6, 1] };
        const views = model.views({ b: 4, n: 5, "n'": 1 });
        views.run();
        return [[...views.outputs.sizes], run(wide, data), run(data, tall), run(wide, tall)];
    """
    loader = node.loader_of(handmade.build(source, tmp_path / "wasm")).as_uri()
    found = node.evaluate(script, loader=loader)
    assert found == [[4, 5, 4, 1], [2, 3, 2, 3], [6, 1, 6, 1], [2, 3, 6, 1]]

    folder = handmade.build(source, tmp_path / "native", target="native")
    files = (folder / "m", tmp_path / "in.tensor", folder / "m.weight", tmp_path / "out")
    write_tensor_file(files[1], [np.zeros(6, np.uint8)] * 2)
    for dims, expected in [({"b": 2}, [2, 3, 2, 3]), ({"b": 2, "n'": 1}, [2, 3, 6, 1])]:
        run_executable(*files, dims)
        assert np.fromfile(files[-1], np.int32).tolist() == expected


# Each value of `y` is checked against JavaScript's own sum. The memory grows at nearly every run.
TOUR = """
    const model = await load({ ...options, maxMemory: 60e6 });
    const feeds = (rows, times, offsetRows = 1) => ({
      x: Float32Array.from({ length: rows * 16 }, (_, i) => i),
      offsets: new Float32Array(offsetRows * 16).fill(0.5),
      times: Int32Array.of(times),
    });
    const isRight = (y, rows) => y.every((value, i) => value === (i % (rows * 16)) + 0.5);
    const run = (...sizes) => {
      try {
        const { data, shape } = model.run(feeds(...sizes)).y;
        return isRight(data, sizes[0]) && shape;
      } catch (error) {
        return error.message;
      }
    };
    const growing = Array.from({ length: 60 }, (_, i) => run(1000, 6 + i)).flat().length;
    const runs = [[3, 2], [3, 2, 2], [3, 2, 2], [3, 1], [9000, 9000], [0, 4, 0], [2, 0]];
    const results = runs.map((sizes) => run(...sizes));

    const views = model.views({ rows: 2000 });
    for (const [name, data] of Object.entries(feeds(2000, 1, 2000))) views.inputs[name].set(data);
    const viewed = [1, 200, 200, 2].map((times, turn) => {
      const before = turn && views.outputs.y;
      views.inputs.times[0] = times;
      views.run();
      return [views.shapes.y, isRight(views.outputs.y, 2000), views.outputs.y === before];
    });
    // Its own output as an input, in a run that grows the memory.
    const { y } = model.run({ ...feeds(4000, 200), x: views.outputs.y });
    const { threads } = model;
    model.close();
    return { threads, growing, results, viewed, last: [y.shape, y.data.at(-1)] };
"""


def assert_toured(found, threads):
    mismatch = "the sizes of the inputs do not fit together: «add» is 100% sure: 3 rows against 2"
    shortage = found["results"].pop(4)
    assert re.fullmatch(r"out of memory: .* 518\d{7} bytes, and the cap is 60000000", shortage)
    many = [200, 2000, 16]
    assert found == {
        "threads": threads,
        "growing": 180,
        "results": [[2, 3, 16], mismatch, mismatch, [3, 16], [4, 0, 16], [0, 2, 16]],
        "viewed": [
            [[2000, 16], True, False],
            [many, True, False],
            [many, True, True],
            [[2, 2000, 16], True, False],
        ],
        "last": [[200, 4000, 16], 32000],
    }


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("find_node", [web.node_20, lambda: node.NODE], ids=["20", "current"])
def test_node(builds, find_node, threads):
    values = {"loader": node.loader_of(builds["wasm"]).as_uri(), "options": {"threads": threads}}
    script = f"const {{ load }} = await import(loader); {TOUR}"
    assert_toured(node.evaluate(script, node=find_node(), **values), threads)


def test_embedded_in_an_engine_that_reserves_little(tmp_path):
    handmade.build(handmade.repeater(), tmp_path, embed=True, threads=True)
    script = """
        const { load } = await import(loader), { Memory } = WebAssembly, asked = [];
        WebAssembly.Memory = function (limits) {
          asked.push(limits.maximum);
          if (limits.maximum > 16384) throw new RangeError("could not allocate memory");
          return new Memory(limits);
        };
        const model = await load({ threads: 2 }), x = new Float32Array(16);
        const failure = (action) => Promise.resolve().then(action).catch((error) => error.message);
        return [
          await failure(() => model.run({ x, offsets: x, times: Int32Array.of(2e7) })),
          model.run({ x, offsets: x, times: Int32Array.of(2e4) }).y.shape,
          [...asked],
          await failure(() => model.views({ rows: 1 }).outputs),
          await failure(() => load({ maxMemory: 9 })),
          await failure(() => load({ maxMemory: "1G" })),
        ];
    """
    shortage, shape, asked, *refusals = node.evaluate(
        script, loader=node.loader_of(tmp_path).as_uri()
    )
    assert "which the host did not give" in shortage
    assert (shape, asked) == ([20000, 1, 16], [65536, 32768, 16384])
    words = ["no outputs yet", "the cap is 9", "maxMemory must be"]
    assert all(phrase in refusal for phrase, refusal in zip(words, refusals, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3])
def test_chromium(builds, threads):
    script = f'const {{ load }} = await import("/repeater.mjs"); {TOUR}'
    with web.serve(builds["wasm"], web.ISOLATION) as site:
        assert_toured(web.in_chromium(site.url, script, options={"threads": threads}), threads)


@pytest.mark.slow
def test_workerd(builds, tmp_path):
    shutil.copytree(builds["wasm"], tmp_path, dirs_exist_ok=True)
    script = f"const options = {{ wasm, weights }}; {TOUR}"
    assert_toured(web.in_workerd(tmp_path, "repeater", script), 1)
