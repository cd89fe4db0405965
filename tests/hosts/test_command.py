"""The command that runs a model on a .tensor file: native, in wasmtime and under Node's WASI."""

import contextlib
import resource
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from onnc_wasm import Error, host
from onnc_wasm.artifact.manifest import Dimension, Port
from onnc_wasm.formats.array_files import read_tensor_file, write_tensor_file
from tests.support import handmade, node
from tests.support.handmade import scaler_case
from tests.support.refusals import mutations, refused


class Command:
    """A build, run in its own folder on in.tensor."""

    def __init__(self, source, folder, target, **options):
        self.folder = handmade.build(source, folder, target=target, **options)
        self.name, self.target = source.manifest.name, target
        self.tensors, self.result = folder / "in.tensor", folder / "result.numpy"
        self.weights = None if options.get("embed") else folder / f"{self.name}.weight"

    def run(self, **dims):
        if self.target == "wasi":
            module = self.folder / f"{self.name}.wasm"
            host.run_command(module, self.tensors, self.weights, self.result, dims)
        else:
            stated = [word for name in dims for word in ("--dim", f"{name}={dims[name]}")]
            done = self.execute(*filter(None, [self.tensors, self.weights]), *stated)
            if done.returncode:
                assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
                raise Error(done.stderr)
        return self.result.read_bytes()

    def execute(self, *arguments, **options):
        line = [self.folder / self.name, *arguments]
        return subprocess.run(line, cwd=self.folder, capture_output=True, text=True, **options)


def joined(arrays):
    return b"".join(array.tobytes() for array in arrays.values())


@pytest.fixture(params=["wasi", "native"])
def target(request):
    return request.param


@pytest.fixture
def command(target, tmp_path):
    built = Command(handmade.scaler(), tmp_path / "naïve build", target)
    write_tensor_file(built.tensors, scaler_case()[0].values())
    return built


@pytest.mark.parametrize("embed", [False, True])
def test_outputs_follow_one_another_at_sizes_told_by_lengths(target, tmp_path, embed):
    command = Command(handmade.scaler(), tmp_path, target, embed=embed)
    for rows in (64, 1, 37):
        inputs, expected = scaler_case(rows)
        write_tensor_file(command.tensors, inputs.values())
        assert command.run() == joined(expected)


def test_sizes_that_lengths_do_not_tell_are_stated(target, tmp_path):
    ports = [Port("grid", "bool", ("a", "b")), Port("square", "int16", ("n", "n"))]
    sizes = [Dimension(name, 0, 9) for name in "abn"]
    body = "static void run(void) { __builtin_memcpy(out0, sizes, 12); }"
    source = handmade.source("m", ports, [Port("sizes", "int32", (3,))], body, dimensions=sizes)
    command = Command(source, tmp_path, target)
    write_tensor_file(command.tensors, [np.ones(6, bool), np.ones(49, np.int16)])
    assert struct.unpack("<3i", command.run(b=3)) == (2, 3, 7)
    with refused("do not tell the size a: add --dim a=N"):
        command.run()
    with refused("grid (bool [a, b]) takes 9 bytes, not 6"):
        command.run(a=3, b=3)
    with refused(f"b={10**30}: the model was built for 0..9"):
        command.run(b=10**30)
    write_tensor_file(command.tensors, [np.full(6, 2, np.uint8), np.ones(0, np.int16)])
    with refused("only 0 and 1"):
        command.run(b=3)


def test_bad_files_are_named_and_leave_the_last_result(command):
    good, weights, result = (
        command.tensors.read_bytes(),
        command.weights.read_bytes(),
        command.run(),
    )

    def patched(offset, value):
        return good[:offset] + struct.pack("<Q", value) + good[offset + 8 :]

    for path, content, words in [
        (command.tensors, b"", "not a .tensor file"),
        (command.tensors, good[:12], "cut short"),
        (command.tensors, good[:-1], "tensor 1 lies past the end"),
        (command.tensors, patched(8, 2**63), f"holds {2**63} tensors, but the model takes 2"),
        (command.tensors, patched(16, 2**64 - 1), "tensor 0 lies past the end"),
        (command.tensors, patched(16, 8), "tensor 0 lies inside the table"),
        (command.tensors, patched(24, 100), "100 bytes do not make input x (float32 [rows, 16])"),
        (command.tensors, good[:-4] + struct.pack("<i", 5), "an index is out of range"),
        (command.tensors, None, "No such file"),
        (command.weights, good, "not a weight file"),
        (command.weights, weights[:-1], "has 127 bytes"),
        (command.weights, weights[:-1] + bytes([weights[-1] ^ 1]), "damaged"),
        (command.weights, handmade.scaler(seed=1).weights, "not the weights of this build"),
    ]:
        command.tensors.write_bytes(good)
        path.unlink() if content is None else path.write_bytes(content)
        with refused(path, words):
            command.run()
        assert command.result.read_bytes() == result


def test_a_result_that_cannot_be_written(command):
    command.result.mkdir()
    with refused("result.numpy: cannot write"):
        command.run()


def test_a_full_disk_leaves_the_last_result_and_no_draft(tmp_path):
    command = Command(handmade.scaler(), tmp_path, "native")
    write_tensor_file(command.tensors, scaler_case()[0].values())
    command.result.write_bytes(b"earlier")
    before = sorted(tmp_path.iterdir())
    done = command.execute(
        command.tensors,
        command.weights,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert done.returncode == 1 and "cannot write" in done.stderr
    assert command.result.read_bytes() == b"earlier" and sorted(tmp_path.iterdir()) == before


def test_usage(tmp_path):
    command = Command(handmade.scaler(), tmp_path, "native")
    wrong = [[], ["a"], ["a", "b", "c"], ["a", "b", "-o"], ["a", "b", "--dim", "found=1"]]
    for arguments, code in [(["--help"], 0), *((line, 2) for line in wrong)]:
        done = command.execute(*arguments)
        assert done.returncode == code and "x (float32 [rows, 16])" in done.stderr


@pytest.mark.parametrize(
    ("preopens", "arguments"),
    [
        ({".": "."}, ["in.tensor", "./scaler.weight"]),
        ({"/": "."}, ["/in.tensor", "scaler.weight"]),
        ({".": ".", "/": ".."}, ["/out/in.tensor", "scaler.weight"]),
        (
            {".": ".", "/a": "..", "/a/b/": ".", "/a/o": ".."},
            ["/a/b/in.tensor", "/a/out/scaler.weight"],
        ),
    ],
)
def test_nodes_wasi(tmp_path, preopens, arguments):
    command = Command(handmade.scaler(), tmp_path / "out", "wasi")
    inputs, expected = scaler_case()
    write_tensor_file(command.tensors, inputs.values())
    script = """
        process.chdir(folder);
        const { WASI } = await import("node:wasi"), { readFileSync } = await import("node:fs");
        const wasi = new WASI({ version: "preview1", args: ["scaler", ...args], preopens });
        const module = new WebAssembly.Module(readFileSync("scaler.wasm"));
        return wasi.start(new WebAssembly.Instance(module, wasi.getImportObject()));
    """
    assert node.evaluate(script, folder=command.folder, preopens=preopens, args=arguments) == 0
    assert command.result.read_bytes() == joined(expected)


def test_run_command_refuses_what_is_no_command(scaler, tmp_path):
    with refused("not a WASI command"):
        host.run_command(scaler / "scaler.wasm", tmp_path / "in", None, tmp_path / "out")
    with refused("absent: no such folder"):
        host.run_command(scaler / "scaler.wasm", tmp_path / "absent/in", None, tmp_path / "out")


def test_folders_are_named_as_wasi_can_spell_them(tmp_path):
    """As a drive letter and backslashes would be on Windows."""
    command = Command(handmade.scaler(), tmp_path / "C:\\Users\\me", "wasi")
    inputs, expected = scaler_case()
    command.tensors = tmp_path / "in.tensor"
    write_tensor_file(command.tensors, inputs.values())
    assert command.run() == joined(expected)
    command.weights.write_bytes(b"")
    with refused(f"{command.weights}: not a weight file"):
        command.run()


def reference_result(path: Path) -> bytes | None:
    """The scaler's result for a .tensor file, by Python's reader and numpy. None is a refusal."""
    with contextlib.suppress(Error, ValueError):
        x, row = read_tensor_file(path)
        y = np.frombuffer(x, np.float32).reshape(-1, handmade.WIDTH) * handmade.scales()
        (index,) = np.frombuffer(row, np.int32)
        if 0 <= index < len(y):
            return y.tobytes() + y[index][y[index] > 0].tobytes()
    return None


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mutated_files_under_sanitizers(tmp_path, monkeypatch):
    if not shutil.which("gcc"):
        pytest.skip("gcc, which has the sanitizers' libraries, is not on PATH")
    monkeypatch.setenv("ONNC_WASM_CC", "gcc -fsanitize=address,undefined -fno-sanitize-recover=all")
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    command = Command(handmade.scaler(), tmp_path, "native")
    write_tensor_file(command.tensors, scaler_case(1)[0].values())
    tensors, weights = command.tensors.read_bytes(), command.weights.read_bytes()

    accepted = 0
    for mutant in mutations(tensors, 300):
        command.tensors.write_bytes(mutant)
        if (expected := reference_result(command.tensors)) is None:
            with refused(command.tensors):
                command.run()
        else:
            assert command.run() == expected
            accepted += 1
    assert 0 < accepted < 150

    command.tensors.write_bytes(tensors)
    for mutant in set(mutations(weights, 100)) - {weights}:
        command.weights.write_bytes(mutant)
        with refused(command.weights):
            command.run()
