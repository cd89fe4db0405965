"""onnxruntime-web's API, as `ort.mjs` has it."""

import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from tests.support import node, web
from tests.support.bundles import bundled, evaluate, play
from tests.support.commands import succeed
from tests.support.graphs import Graph, assert_close, reference

FEEDS = """
    const feeds = {
      x: new ort.Tensor("float32", [1, 2], [1, 2]), times: new ort.Tensor("int64", [3n]) };
    const answer = async (session) => [...(await (await session).run(feeds)).y.data];
"""
ANSWER = [3.5, 7]


def test_any_batch_gives_what_onnxruntime_does(scaler, scaling):
    random = np.random.default_rng(0)
    runs = [
        {"x": random.standard_normal((batch, 2), np.float32), "times": np.array(batch)}
        for batch in (3, 1, 40)
    ]
    for feeds, actual in zip(
        runs, play(scaling, scaling / "models/scaler.onnx", runs), strict=True
    ):
        assert list(actual) == ["y", "largest"]
        assert_close(actual.values(), reference(scaler, feeds))


def test_a_model_is_found_by_its_content(scaler, scaling, tmp_path):
    renamed = shutil.copy(scaling.parent / "scaler.onnx", tmp_path / "renamed.onnx")
    (tmp_path / "scaler.onnx").write_bytes(scaler.SerializeToString().replace(b"Add", b"Sub"))
    (tmp_path / "page.onnx").write_text("<!doctype html>")
    (tmp_path / "old.onnx").write_text("onnc-wasm stand-in for 0123456789abcdef\n")
    script = """
        const { create } = ort.InferenceSession;
        const bytes = process.getBuiltinModule("fs").readFileSync(path);
        const padded = Uint8Array.from([9, ...bytes, 9]).buffer;
        const sources = [[path], [new URL(`file://${path}`)], [`${url}/renamed.onnx`], [bytes, {}],
          [Uint8Array.from(bytes).buffer], [padded, 1, bytes.length, {}]];
        const others = ["scaler", "page", "old", "absent"].map((name) => `${folder}/${name}.onnx`);
        return [
          await Promise.all(sources.map((source) => answer(create(...source)))),
          await Promise.all([...others, `${url}/no.onnx`, 7].map((x) => refusal(() => create(x)))),
        ];
    """
    with web.serve(tmp_path) as site:
        answers, refusals = evaluate(
            scaling, FEEDS + script, path=renamed, folder=tmp_path, url=site.url
        )
    assert answers == [ANSWER] * 6
    causes = f"onnc-wasm bundle {tmp_path}/scaler.onnx", "HTML page", "another bundle", "ENOENT"
    for cause, refusal in zip((*causes, "HTTP 404", "a path or bytes"), refusals, strict=True):
        assert cause in refusal


def test_metadata_fetches_and_refusals(scaling):
    script = """
        const session = await ort.InferenceSession.create(path, { executionProviders: ["webgpu"] });
        const y = new ort.Tensor("float32", [0, 0], [1, 2]);
        const fetched = [];
        for (const fetches of [["largest", "y"], { largest: null }, { tag: "options" }, { y }])
          fetched.push(Object.keys(await session.run(feeds, fetches)));
        const refusals = [];
        const gone = new ort.Tensor("int64", [1]);
        gone.dispose();
        for (const wrong of [
          [{ x: feeds.x }],
          [{ ...feeds, bias: y }],
          [{ ...feeds, times: new ort.Tensor("int32", [1]) }],
          [{ ...feeds, times: new ort.Tensor("int64", [1, 2]) }],
          [{ ...feeds, times: gone }],
          [{ ...feeds, x: y.reshape([2, 1]) }],
          [{ ...feeds, x: y.data }],
          [feeds, ["z"]],
          [feeds, ["y"], { terminate: true }],
          [feeds, { y: y.reshape([2]) }],
          [feeds, { activeLoraAdapters: [{}] }],
        ]) refusals.push(await refusal(() => session.run(...wrong)));
        const pending = answer(session);
        await Promise.resolve().then(() => session.release());
        refusals.push(await refusal(() => session.run(feeds)));
        return [session, fetched, [[...y.data], await pending], refusals];
    """
    path = scaling / "models/scaler.onnx"
    session, fetched, answers, refusals = evaluate(scaling, FEEDS + script, path=path)
    assert (session["inputNames"], session["outputNames"]) == (["x", "times"], ["y", "largest"])
    assert session["inputMetadata"] == [
        {"name": "x", "isTensor": True, "type": "float32", "shape": ["batch", 2]},
        {"name": "times", "isTensor": True, "type": "int64", "shape": []},
    ]
    assert fetched == [["largest", "y"], ["largest"], ["y", "largest"], ["y"]]
    assert answers == [ANSWER] * 2
    causes = ['"times" is missing', 'named "bias"', "int64, not int32", "shape [], not [2]"]
    causes += ["disposed", "not [2,1]", "not a tensor", 'named "z"', "terminate"]
    causes += ["not float32 [2]", "LoRA"]
    for cause, refusal in zip([*causes, "released"], refusals, strict=True):
        assert cause in refusal


def test_tensors(scaling):
    script = """
        const made = [
          [Float64Array.of(1, 2), [2, 1]], [["a"]], [[true, false]], [Uint8ClampedArray.of(7)],
          ["int64", [1, 2n]], ["float32", [5], []], ["float16", Uint16Array.of(0x3c00)],
        ].map((given) => new ort.Tensor(...given));
        const wrong = [
          [[1, 2]], ["float32", Int32Array.of(1)], ["float32", [1], [2]], ["float32", [], [-1, 0]],
          ["complex64", [1]], ["string", Uint8Array.of(1)],
        ];
        return [
          made.map((x) =>
            [x.type, x.dims, x.size, x.data.constructor.name, x instanceof ort.Tensor]),
          await Promise.all(wrong.map((given) => refusal(() => new ort.Tensor(...given)))),
          [null, { dims: [1], data: [1], type: "float32" }].map((x) => x instanceof ort.Tensor),
        ];
    """
    made, refusals, strangers = evaluate(scaling, script)
    assert made == [
        ["float64", [2, 1], 2, "Float64Array", True],
        ["string", [1], 1, "Array", True],
        ["bool", [2], 2, "Uint8Array", True],
        ["uint8", [1], 1, "Uint8Array", True],
        ["int64", [2], 2, "BigInt64Array", True],
        ["float32", [], 1, "Float32Array", True],
        ["float16", [1], 1, "Float16Array", True],
    ]
    assert all(refusals) and strangers == [False, False]


def test_one_graph_with_other_external_data_is_another_model(scaler, tmp_path):
    for name in ("bundled", "other"):
        (tmp_path / name).mkdir()
        model = onnx.ModelProto.FromString(scaler.SerializeToString())
        if name == "other":
            model.graph.initializer[0].raw_data = bytes(8)
        file = tmp_path / name / "m.onnx"
        onnx.save(model, file, save_as_external_data=True, location="m.data", size_threshold=0)
    succeed("bundle", tmp_path / "bundled/m.onnx", "-o", tmp_path / "ort")
    script = """
        const { create } = ort.InferenceSession;
        const read = (path) => process.getBuiltinModule("fs").readFileSync(`${root}/${path}`);
        const given = (data) =>
          create(read("other/m.onnx"), { externalData: [{ path: "m.data", data }] });
        return [
          await answer(create(`${root}/bundled/m.onnx`)),
          await answer(given(read("bundled/m.data"))),
          await answer(given(`${root}/ort/models/m.data`)),
          await refusal(() => create(`${root}/other/m.onnx`)),
          await refusal(() => given(read("other/m.data"))),
          await refusal(() => create(read("other/m.onnx"))),
        ];
    """
    *answers, by_path, by_bytes, without = evaluate(tmp_path / "ort", FEEDS + script, root=tmp_path)
    assert answers == [ANSWER] * 3
    assert "not in this bundle" in by_path and "not in this bundle" in by_bytes
    assert "externalData" in without


@pytest.mark.slow
def test_a_packed_bundle_takes_the_packages_place(scaling, tmp_path):
    def run(*line):
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=200)

    (tmp_path / "package.json").write_text("{}")
    tarball = run("npm", "pack", scaling).stdout.split()[-1]
    assert run("npm", "install", "--offline", f"onnxruntime-web@file:{tarball}").returncode == 0
    installed = tmp_path / "node_modules/onnxruntime-web"
    shutil.copytree(installed / "models", tmp_path / "public/models")

    required = f"""const ort = require("onnxruntime-web/wasm"); {FEEDS}
        answer(ort.InferenceSession.create(require.resolve("onnxruntime-web/models/scaler.onnx")))
          .then((values) => console.log(String(values)));"""
    assert run(node.NODE, "-e", required).stdout == "3.5,7\n"

    page = f"""import * as ort from "onnxruntime-web/webgpu"; {FEEDS}
        window.result = answer(ort.InferenceSession.create("/models/scaler.onnx"));"""
    (tmp_path / "index.html").write_text(f'<script type="module">{page}</script>')
    built = run(node.NODE, web.package("vite") / "bin/vite.js", "build")
    assert built.returncode == 0 and not built.stderr, built.stderr
    with web.serve(tmp_path / "dist") as site:
        assert web.in_chromium(site.url, "return window.result;") == ANSWER

    right = """
        import * as ort from "onnxruntime-web";
        ort.env.wasm.numThreads = 1;
        const options: ort.InferenceSession.SessionOptions = { executionProviders: ["wasm"] };
        const session: ort.InferenceSession = await ort.InferenceSession.create("m.onnx", options);
        const x: ort.Tensor = new ort.Tensor("int64", [1n], [1]);
        const floats: Float32Array = new ort.Tensor(new Float32Array(2)).data;
        const { y } = await session.run({ x }, ["y"]);
        const dims: readonly number[] = y.dims;
    """
    wrong = ['new ort.Tensor("float32", new Int32Array(1));', "session.run({ x: floats });"]
    (tmp_path / "user.mts").write_text("\n".join([right, *wrong]))
    options = ["--strict", "--noEmit", "--module", "nodenext", "--lib", "es2022", "user.mts"]
    said = run(node.NODE, web.package("typescript") / "bin/tsc", *options).stdout
    errors = re.findall(r"^(\S+)\((\d+),\d+\): error", said, re.MULTILINE)
    assert errors == [("user.mts", str(right.count("\n") + 2 + i)) for i in (0, 1)], said


@pytest.mark.slow
def test_threads_a_worker_and_parts_on_a_static_host(tmp_path):
    g = Graph()
    x = g.input(3, 64, declared=["batch", 64])
    model = g.model(y := g.MatMul(x, g.normal(64, 64)))
    bundle = bundled(tmp_path, "--threads", "--part-size", "8KiB", product=model)
    script = """
        const ort = await import("/ort.mjs");
        let workers = 0;
        window.Worker = class extends Worker { constructor(url) { super(url); workers++; } };
        const results = [];
        const unseen = { proxy: false, worker: true };
        for (const flags of [{ numThreads: 1 }, { proxy: true }, unseen, { numThreads: 3 }]) {
          Object.assign(ort.env.wasm, flags);
          workers = 0;
          const session = await ort.InferenceSession.create("/models/product.onnx");
          const outputs = await session.run({ [x]: new ort.Tensor("float32", values, [3, 64]) });
          results.push([workers, [...outputs[y].data]]);
          await session.release();
        }
        return results;
    """
    with web.serve(bundle, web.ISOLATION | {"Cache-Control": "no-store"}) as site:
        page = f"{site.url}/models/"
        results = web.in_chromium(page, script, x=x, y=y, values=g.feeds[x].ravel().tolist())
    assert [workers for workers, _ in results] == [0, 1, 1, 3]
    for _, values in results:
        assert_close([np.float32(values).reshape(3, 64)], reference(model, g.feeds))
    weights = [request for request in site.requests if ".weight" in request]
    assert len(weights) == len(set(weights)) == 3
