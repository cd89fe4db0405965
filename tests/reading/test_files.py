"""Ordinary model files just work, and the rest get a message with the file's name and the cause."""

import gzip
import io
import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm import compiler, limits
from tests.support import graphs
from tests.support.commands import fail, succeed
from tests.support.refusals import refused

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4)
X = np.ones((1, 3), np.float32)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def product():
    g = graphs.Graph()
    return g.model(g.Relu(g.MatMul(g.input(value=X), WEIGHTS)))


def assert_works(path):
    graphs.assert_close(graphs.run(path, {"v0": X}), [X @ WEIGHTS])


def with_external_data(folder, location="weights.bin", **fields):
    """Writes the model, and its data as weights.bin, whatever `location` says."""
    folder.mkdir(parents=True, exist_ok=True)
    model = product()
    (tensor,) = model.graph.initializer
    (folder / "weights.bin").write_bytes(tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def zipped(member):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(member, b"\x80\x02}.")
    return content.getvalue()


def test_external_data_from_any_directory(tmp_path, monkeypatch):
    path = with_external_data(tmp_path / "mes modèles 模型")
    (tmp_path / "weights.bin").write_bytes(bytes(WEIGHTS.nbytes))
    for directory in (tmp_path, path.parent, tmp_path.anchor):
        monkeypatch.chdir(directory)
        assert_works(os.path.relpath(path))


def test_external_data_as_onnx_writes_it(tmp_path):
    g = graphs.Graph()
    value = onnx.numpy_helper.from_array(WEIGHTS)
    model = g.model(g.Add(g.MatMul(g.input(value=X), g.Constant(value=value)), np.zeros(4, "f")))
    options = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "model.onnx", **options)
    assert_works(tmp_path / "model.onnx")


@pytest.mark.parametrize("length", [{}, {"length": "0"}])
def test_the_shape_tells_a_missing_length(tmp_path, length):
    g, content = graphs.Graph(21), b""
    steps, scale = np.array([3, -2, 7], "int4"), np.float32(0.5)
    model = g.model(g.Add(g.input(value=X), g.DequantizeLinear(steps, scale)))
    for tensor in model.graph.initializer:
        for key, value in {"location": "all", "offset": str(len(content)), **length}.items():
            tensor.external_data.add(key=key, value=value)
        content += tensor.raw_data
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
    (tmp_path / "all").write_bytes(content + b"and more")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    graphs.assert_close(graphs.run(tmp_path / "model.onnx", g.feeds), [np.float32([[2.5, 0, 4.5]])])


def test_what_onnxruntime_overlooks():
    g = graphs.Graph()
    x = g.MemcpyFromHost(g.MemcpyToHost(g.Softsign(g.input(3, 3), __note="of some tool")))
    x = g.Trilu(g.Gelu(x, domain="com.microsoft"), domain="com.microsoft")
    model = g.model(x, g.Binarizer(x, domain="ai.onnx.ml"))
    del model.opset_import[1:]
    for number, version in enumerate((0, -1, 2**40)):
        model.opset_import.add(domain=f"unused{number}", version=version)
    graphs.assert_close(graphs.run(model, g.feeds), graphs.reference(model, g.feeds))
    model.opset_import.add(domain="com.microsoft", version=0)
    with refused("'com.microsoft' cannot be 0"):
        compiler.plan(model)


def test_external_data_in_a_cache_made_of_links(tmp_path):
    blobs, snapshot = with_external_data(tmp_path / "blobs", "model.data").parent, tmp_path / "snap"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(blobs / "model.onnx")
    (snapshot / "model.data").symlink_to(blobs / "weights.bin")
    assert_works(snapshot / "model.onnx")


@pytest.mark.parametrize("way", ["parent", "backslash", "absolute", "link", "linked folder"])
def test_external_data_outside_the_folder_is_refused(tmp_path, way):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(WEIGHTS.tobytes())
    location = {
        "parent": "../outside.bin",
        "backslash": "..\\outside.bin",
        "absolute": outside,
        "link": "link",
        "linked folder": "up/outside.bin",
    }[way]
    path = with_external_data(tmp_path / "model", location)
    (path.parent / "link").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    with refused(path, "outside the model's folder"):
        compiler.plan(path)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"location": "absent.bin"}, "'absent.bin' is missing"),
        ({"location": ""}, "names no file"),
        ({"location": "pointer"}, "'pointer' is a Git LFS pointer"),
        ({"length": 2**40}, "'weights.bin' is cut short"),
        ({"offset": 49}, "'weights.bin' is cut short"),
        ({"offset": -1}, "the offset '-1'"),
        ({"length": "many"}, "the length 'many'"),
        ({"offset": 8}, "'weights.bin' is cut short"),
        ({"length": 40}, "it has 40 bytes"),
    ],
)
def test_bad_external_data(tmp_path, fields, cause):
    path = with_external_data(tmp_path, **fields)
    (tmp_path / "pointer").write_bytes(LFS_POINTER)
    with refused(path, cause):
        compiler.plan(path)


def test_files_too_large_are_refused_unread(tmp_path):
    path = with_external_data(tmp_path, length=5 << 30)
    os.truncate(tmp_path / "weights.bin", 5 << 30)  # A hole, which takes no room.
    with refused(path, "5.0 GiB"):
        compiler.plan(path)
    os.truncate(path, limits.MAX_FILE_BYTES + 1)
    with refused(path, "over 2 GiB"):
        compiler.plan(path)


def test_a_proto_cannot_bring_its_external_data(tmp_path):
    model = onnx.load(with_external_data(tmp_path), load_external_data=False)
    with refused("external data", "path"):
        compiler.plan(model)


@pytest.mark.parametrize("stem", ["naïve 模型 (1)", "-a'b#c%20"])
def test_odd_paths(tmp_path, stem):
    path, folder = tmp_path / f"{stem}.onnx", tmp_path / f"{stem} out"
    onnx.save(product(), path)
    succeed("build", path, "-o", folder)
    assert (folder / f"{stem}.wasm").exists()
    graphs.assert_close(onnc_wasm.load(folder).run({"v0": X}).values(), [X @ WEIGHTS])


@pytest.mark.parametrize("shape", ["1x3", "1,3", "[1, 3]"])
def test_a_shape_in_either_notation(tmp_path, shape):
    g = graphs.Graph()
    onnx.save(g.model(g.Relu(g.input(1, 3, declared=["n", "c"]))), tmp_path / "model.onnx")
    assert "float32 [1, 3]" in succeed("inspect", tmp_path / "model.onnx", "--shape", f"v0={shape}")


def changed(change):
    model = product()
    change(model.graph)
    return model.SerializeToString()


def reading(index, name):
    def change(graph):
        graph.node[index].input[0] = name

    return changed(change)


BAD_FILES = {
    "the file is empty": b"",
    "Git LFS pointer": LFS_POINTER,
    "HTML page": b"\xef\xbb\xbf\n<!DOCTYPE html><html><title>model.onnx</title>",
    "PyTorch checkpoint": zipped("archive/data.pkl"),
    "another pickle": pickle.dumps({"weight": [1.0]}, protocol=2),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3" + bytes(64),
    "onnxruntime's own format": b"\x14\0\0\0ORTM" + bytes(64),
    "safetensors": b'\x10\0\0\0\0\0\0\0{"w":{"shape":1}}',
    "is an archive": zipped("model.onnx"),
    "unpack it": gzip.compress(product().SerializeToString(), mtime=0),
    "is text": b"Entry not found",
    "cut short": product().SerializeToString()[:100],
    "not an ONNX model": onnx.numpy_helper.from_array(WEIGHTS).SerializeToString(),
    "not UTF-8": product().SerializeToString().replace(b"v0", b"\xff0"),
    "a cycle through node": reading(0, "v3"),
    "reads 'nowhere', which nothing in the model produces": reading(1, "nowhere"),
    "float32[3, 4] that it declares: it has 5 bytes": changed(
        lambda graph: setattr(graph.initializer[0], "raw_data", b"short")
    ),
    "no outputs": changed(lambda graph: graph.ClearField("output")),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_every_command_names_the_file_and_the_cause(tmp_path, cause):
    path = tmp_path / "my model.onnx"
    path.write_bytes(BAD_FILES[cause])
    for command, *flags in (["build", "-o", tmp_path / "out"], ["run"], ["verify"], ["inspect"]):
        message = fail(command, path, *flags)
        assert message.startswith(f"error: {path}: ")
        assert cause in message
    assert not (tmp_path / "out").exists()


def test_what_is_no_file(tmp_path):
    for path, cause in ((tmp_path / "absent.onnx", "No such file"), (tmp_path, "directory")):
        with refused(path, cause):
            onnc_wasm.build(path, tmp_path / "out")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content, path = product().SerializeToString(), tmp_path / "model.onnx"
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with refused(path):
            compiler.plan(path)
