"""Forks and Ctrl-C. Each case is a program of its own, since what it guards against is a hang."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import onnc_wasm
from onnc_wasm.formats.array_files import write_tensor_file
from tests.support import handmade, released
from tests.support.released import RELEASE

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

MODEL = RELEASE / "threads" / "model.onnx"
ENDLESS = 2**31 - 1
PRELUDE = f"""
import gc, multiprocessing, os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import onnc_wasm

signal.signal(signal.SIGINT, signal.default_int_handler)
folder, threads = sys.argv[1], int(sys.argv[2])
case = {str(RELEASE / "threads")!r}
inputs, outputs = dict(np.load(case + "/inputs.npz")), dict(np.load(case + "/outputs.npz"))
endless = inputs | {{"v0": np.array({ENDLESS})}}

def check(model):
    for name, array in model.run(inputs).items():
        np.testing.assert_allclose(array, outputs[name], atol=1e-5)

def in_child(action):
    child = multiprocessing.get_context("fork").Process(target=action)
    child.start()
    child.join()
    assert child.exitcode == 0

def wait_until_running():
    start = time.process_time()
    while time.process_time() < start + 0.1:
        time.sleep(0.01)

def interrupted(action):
    threading.Thread(target=lambda: (wait_until_running(), os.kill(os.getpid(), 2))).start()
    try:
        action()
    except KeyboardInterrupt:
        return
    raise AssertionError("it ended by itself")
"""


@contextlib.contextmanager
def started(*arguments):
    line = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def execute(program, folder, threads=1):
    with started("-W", "ignore", "-c", PRELUDE + textwrap.dedent(program), folder, threads) as it:
        assert (it.communicate(timeout=120)[1], it.returncode) == ("", 0)


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """Each has in DIR/bin a model that runs for as many turns as its first input says."""
    root = tmp_path_factory.mktemp("builds")
    for target in ("wasm", "wasi", "native"):
        onnc_wasm.build(MODEL, root / target / "bin", target=target, threads=target != "wasi")
    old = {"released wasm": RELEASE / "threads", "released wasi": RELEASE / "wasi"}
    return {folder.name: folder for folder in root.iterdir()} | old


def slow(*cases):
    return [pytest.param(*case, marks=pytest.mark.slow) for case in cases]


KINDS = [("wasm", 2), *slow(("wasm", 1), ("wasi", 1), ("native", 1), ("native", 2))]
RELEASED_KINDS = [("released wasm", 1), *slow(("released wasm", 2), ("released wasi", 1))]


@pytest.mark.parametrize(("kind", "threads"), KINDS)
def test_a_forked_child_loads_runs_closes_and_drops_models(builds, kind, threads):
    program = """
        models = [onnc_wasm.load(folder, threads) for _ in range(3)]
        for model in models:
            check(model)
        del model

        def child():
            with ThreadPoolExecutor(3) as together:
                list(together.map(check, [models[0]] * 6))
            check(models[0])
            assert models[0].threads == 1
            models[1].close()
            models.clear()
            gc.collect()
            with onnc_wasm.load(folder, threads) as own:
                check(own)
                assert own.threads == threads
                in_child(lambda: (check(own), check(onnc_wasm.load(folder, threads))))

        def task(index):
            check(models[index % 3])
            check(onnc_wasm.load(folder, threads))

        in_child(child)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(task, range(4))
        for model in models:
            check(model)
    """
    execute(program, builds[kind] / "bin", threads)


@pytest.mark.slow
def test_a_forked_child_builds_and_runs_a_command(tmp_path):
    program = f"""
        from onnc_wasm.host import run_command

        def work():
            out, source = f"{{folder}}/{{os.getpid()}}", {str(RELEASE / "wasi")!r}
            onnc_wasm.build(f"{{source}}/model.onnx", out, target="wasi")
            files = [f"{{out}}/model.wasm", f"{{source}}/inputs.tensor", f"{{out}}/model.weight"]
            run_command(*files, f"{{out}}/result")

        work()
        in_child(work)
    """
    execute(program, tmp_path)
    first, second = tmp_path.glob("*/result")
    for result in (first, second):
        released.assert_right_bytes("wasi", result)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_a_model_forked_in_the_middle_of_a_run_is_refused(builds, threads):
    program = """
        model = onnc_wasm.load(folder, threads)
        threading.Thread(target=model.run, args=(endless,), daemon=True).start()
        wait_until_running()

        def child():
            with np.testing.assert_raises_regex(onnc_wasm.Error, "forked: load it again"):
                model.run(inputs)
            model.close()
            check(onnc_wasm.load(folder, threads))

        in_child(child)
    """
    execute(program, builds["wasm"] / "bin", threads)


@pytest.mark.parametrize(("kind", "threads"), KINDS + RELEASED_KINDS)
def test_ctrl_c_ends_a_run_and_the_next_one_works(builds, kind, threads):
    program = """
        with onnc_wasm.load(folder, threads) as model:
            for _ in range(2):
                check(model)
                interrupted(lambda: model.run(endless))
            check(model)
        assert threading.active_count() == 1
    """
    execute(program, builds[kind] / "bin", threads)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["wasm", "native"])
def test_a_kernel_that_never_ends_holds_up_neither_close_nor_exit(tmp_path, target):
    body = "static void run(void) { for (volatile int spin = 1; spin;) {} }"
    handmade.build(handmade.source("stuck", [], [], body), tmp_path, target=target)
    program = """
        with onnc_wasm.load(folder) as model:
            interrupted(lambda: model.run({}))
        with np.testing.assert_raises_regex(onnc_wasm.Error, "closed"):
            model.run({})
        del model
        gc.collect()
    """
    execute(program, tmp_path)


def test_a_model_runs_while_python_exits(builds):
    program = """
        import atexit
        model = onnc_wasm.load(folder)
        atexit.register(check, model)
    """
    execute(program, builds["wasm"] / "bin")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("wasm", "run DIR IN -o OUT"),
        ("wasm", "run MODEL IN -o OUT"),
        ("wasm", "profile MODEL IN"),
        ("wasm", "verify MODEL --input IN"),
        ("wasm", "onnc onnxruntime MODEL IN OUT"),
        ("released wasm", "onnc run wasm DIR model IN OUT"),
        ("released wasi", "onnc run ssvm DIR model IN OUT"),
        ("native", "onnc run native DIR model IN OUT"),
    ],
)
def test_ctrl_c_ends_the_command(builds, tmp_path, kind, line):
    tensors, result = tmp_path / "in.tensor", tmp_path / "result.npz"
    write_tensor_file(tensors, (released.inputs("threads") | {"v0": np.array(ENDLESS)}).values())
    paths = {"DIR": builds[kind], "MODEL": MODEL, "IN": tensors, "OUT": result}
    words = [paths.get(word, word) for word in line.split()]
    # The signal goes to Python alone, soon after it has started the thread or process of the run.
    program = """
import os, signal, sys, threading, time
from onnc_wasm.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
spawned = threading.Event()
sys.addaudithook(lambda event, it: event == "subprocess.Popen" and "-o" in it[1]
                 and it[1][-1].endswith(".npz") and spawned.set())
def interrupt():
    while not spawned.wait(0.01) and not any("_serve" in t.name for t in threading.enumerate()):
        pass
    time.sleep(0.3)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt, daemon=True).start()
sys.exit(main())
"""
    with started("-c", program, *words) as process:
        assert (process.communicate(timeout=120)[1], process.returncode) == ("", 130)
        with pytest.raises(ProcessLookupError):  # It has left no process behind.
            os.killpg(process.pid, 0)
    assert not result.exists()
