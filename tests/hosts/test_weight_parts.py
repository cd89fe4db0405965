"""Weights in several files, and in a browser's cache."""

import json
import shutil

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm.artifact import abi
from onnc_wasm.cli.options import byte_count
from tests.support import handmade, node, web
from tests.support.commands import succeed
from tests.support.graphs import Graph, assert_close
from tests.support.refusals import refused

PARTS = ["scaler.weight", "scaler.weight.1"]
SCALES = handmade.scales().tolist()


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    return handmade.build(handmade.in_parts(handmade.scaler(), 90), tmp_path_factory.mktemp("two"))


@pytest.mark.slow
def test_the_flag_splits_the_weights_for_every_host(tmp_path):
    g, out = Graph(), tmp_path / "out"
    x, weights = g.normal(2, 40), g.normal(40, 40)
    name = g.input(2, 40)
    onnx.save(g.model(g.MatMul(name, weights)), path := tmp_path / "m.onnx")
    assert "m.weight.6" in succeed("build", path, "-o", out, "--part-size", "1kB")
    parts = [file.read_bytes() for file in sorted(out.glob("m.weight*"))]
    assert [len(part) for part in parts[:-1]] == [1000] * 6
    assert "m.weight.6" in json.loads((out / "package.json").read_text())["files"]
    assert abi.describe((out / "m.wasm").read_bytes(), "").manifest.format == 2
    with onnc_wasm.load(out) as model:
        runs = [model.run({name: x})]
    runs += [node.run(out, {name: x}, worker=worker) for worker in (False, True)]
    assert_close([y for outputs in runs for y in outputs.values()], [x @ weights] * 3)

    # Weights that fit are as they were without the flag, and the old parts go.
    assert onnc_wasm.build(path, out, part_size=10_000).manifest.format == 1
    assert [file.read_bytes() for file in out.glob("m.weight*")] == [b"".join(parts)]
    with refused("too small: these weights need 64 or more"):
        onnc_wasm.build(path, out, part_size=25)


def test_sizes_and_refusals(tmp_path):
    sizes = {"25MiB": 25 << 20, "100MB": 10**8, "1.5 GB": 15 * 10**8, "4096": 4096, "2k": 2000}
    assert {text: byte_count(text) for text in sizes} == sizes
    for options in ({"embed": True}, {"target": "native"}):
        with refused("only for the wasm target, and not when embedded"):
            onnc_wasm.build("m.onnx", tmp_path, part_size=1000, **options)
    with refused("part_size must be a positive integer"):
        onnc_wasm.build("m.onnx", tmp_path, part_size="25MB")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, r"weight\.1: (No such file|cannot be read)"),
        (bytes(37), r"weight\.1: cut short, at 37 of 38 bytes"),
        (bytes(39), r"weight\.1: longer than its 38 bytes"),
        (bytes(38), "the weights are damaged"),
    ],
)
def test_a_bad_part_is_named(halves, tmp_path, content, words):
    shutil.copytree(halves, tmp_path, dirs_exist_ok=True)
    (tmp_path / PARTS[1]).unlink()
    if content is not None:
        (tmp_path / PARTS[1]).write_bytes(content)
    for attempt in (onnc_wasm.load, lambda folder: node.run(folder, {})):
        with pytest.raises(onnc_wasm.Error, match=words):
            attempt(tmp_path)


def test_weights_are_given_whole_or_part_by_part(halves, scaler):
    inputs, expected = handmade.scaler_case()
    parts = [halves / name for name in PARTS]
    for weights in (parts, scaler / "scaler.weight"):
        handmade.assert_same(node.run(halves, inputs, weights=weights), expected)
    with refused("weights has 3 parts, but this build has 2"):
        node.run(halves, inputs, weights=[*parts, parts[0]])


# With no HTTP cache to help, each request that the page makes reaches the server.
NO_STORE = {"Cache-Control": "no-store"}
VISIT = """
    const ones = { x: new Float32Array(16).fill(1), row: Int32Array.of(0) };
    const scales = async (model) => [...(await model.run(ones)).y.data];
    const visit = async (folder, options) => {
      const page = document.body.appendChild(document.createElement("iframe")).contentWindow;
      const { load } = await page.eval(`import("${location.origin}/${folder}/scaler.mjs")`);
      await fetch("/visit");
      return scales((await Promise.all([load(options), load(options)]))[0]);
    };
    const cache = await caches.open("onnc-wasm");
    const kept = async () => (await cache.keys()).map(({ url }) => new URL(url).pathname).sort();
"""


def visits(folder, script):
    """The script's result, and the weight files that each of its visits fetched."""
    with web.serve(folder, NO_STORE) as site:
        result = web.in_chromium(site.url, VISIT + script)
    each = " ".join(site.requests).split("/visit")[1:]
    return result, [sorted(path for path in paths.split() if ".weight" in path) for paths in each]


@pytest.mark.slow
def test_weights_are_fetched_once_under_whatever_address(halves, tmp_path):
    for name in "ab":
        shutil.copytree(halves, tmp_path / name)
    script = """
        const rows = [await visit("a"), await visit("a", { worker: true }), await visit("b")];
        rows.push(await visit("a", { cache: false }));
        const [, second] = await cache.keys();
        for (const size of [38, 5]) {
          await cache.put(second, new Response(new Uint8Array(size)));
          rows.push(await visit("a"), await visit("a"));
        }
        return [rows, await kept()];
    """
    (rows, keys), fetched = visits(tmp_path, script)
    both = [f"/a/{name}" for name in PARTS]
    assert rows == [SCALES] * 8
    assert fetched[:4] == [both, [], [], sorted(both * 2)]
    assert [sorted(set(paths)) for paths in fetched[4:]] == [both, [], both[1:], []]
    digest = (halves / PARTS[0]).read_bytes()[32:64].hex()
    assert keys == [f"/{digest}/1-of-2", f"/{digest}/2-of-2"]


@pytest.mark.slow
def test_the_cache_keeps_nothing_bad_or_old_and_may_be_full(scaler, tmp_path):
    shutil.copytree(scaler, tmp_path / "a")
    handmade.build(other := handmade.scaler(seed=1), tmp_path / "b")
    script = """
        const refusal = await visit("a", { weights: "/b/scaler.weight" }).catch(String);
        const counts = [(await kept()).length];
        const put = (name, source, days) => cache.put(
          new Request(`/${name}`, { headers: { source, stored: Date.now() - days * 864e5 } }),
          new Response(""));
        await put("replaced", `${location.origin}/b/scaler.weight`, 1);
        await put("old", "elsewhere", 31);
        await put("recent", "elsewhere", 29);
        const rows = [await visit("b")], keys = await kept();
        Cache.prototype.put = () => Promise.reject(new DOMException("", "QuotaExceededError"));
        const model = await (await import("/a/scaler.mjs")).load();
        rows.push(await scales(model));
        return [refusal, counts, rows, keys];
    """
    (refusal, counts, rows, keys), _ = visits(tmp_path, script)
    assert "not the weights of this build" in refusal and counts == [0]
    np.testing.assert_array_equal(rows, [handmade.scales(1), SCALES])
    assert keys == sorted([f"/{other.weights[32:64].hex()}/1-of-1", "/recent"])
