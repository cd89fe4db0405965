"""The generated ES module, in Node."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import onnc_wasm
from onnc_wasm.artifact.manifest import Dimension, Port
from tests.support import handmade, node, web
from tests.support.handmade import assert_same, scaler_case
from tests.support.refusals import refused

PRELUDE = """
    const { load } = await import(loader);
    const fs = await import("node:fs");
    const ones = (rows) => ({ x: new Float32Array(rows * 16).fill(1), row: Int32Array.of(0) });
    const firstRow = (model) => [...model.run(ones(1)).y.data];
    const failure = (action) => Promise.resolve().then(action).catch((error) => error.message);
"""
SCALES = handmade.scales().tolist()


def evaluate(folder, script, **values):
    loader = node.loader_of(folder).as_uri()
    return node.evaluate(PRELUDE + script, loader=loader, folder=folder, **values)


def test_sizes_change_from_run_to_run(scaler):
    cases = [scaler_case(rows) for rows in (64, 1, 7)]
    results = node.run_each([(scaler, inputs) for inputs, _ in cases])
    for result, (_, expected) in zip(results, cases, strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("find_node", "module"),
    [(web.node_20, "scaler.wasm"), (lambda: node.NODE, "scaler.relaxed.wasm")],
)
def test_each_engine_reads_only_the_module_that_suits_it(scaler, tmp_path, find_node, module):
    for name in ("scaler.mjs", "scaler.weight", module):
        shutil.copy(scaler / name, tmp_path)
    inputs, expected = scaler_case()
    assert_same(node.run(tmp_path, inputs, node=find_node()), expected)


def test_every_kind_of_source(scaler):
    script = """
        const kinds = (name) => {
          const path = `${folder}/${name}`, bytes = fs.readFileSync(path);
          const padded = Uint8Array.of(7, ...bytes);
          return [
            path, new URL(name, loader), String(new URL(name, loader)), `${site}/${name}`,
            new URL(`${site}/${name}`), fetch(`${site}/${name}`), new Response(bytes), bytes,
            padded.buffer.slice(1), new DataView(padded.buffer, 1),
            `data:application/octet-stream;base64,${bytes.toString("base64")}`,
          ];
        };
        const module = new WebAssembly.Module(fs.readFileSync(`${folder}/scaler.wasm`));
        const options = [
          ...[module, ...kinds("scaler.wasm")].map((wasm) => ({ wasm })),
          ...kinds("scaler.weight").map((weights) => ({ weights })),
        ];
        return (await Promise.all(options.map(load))).map(firstRow);
    """
    with web.serve(scaler) as site:
        assert evaluate(scaler, script, site=site.url) == [SCALES] * 23


def test_large_weights_stream_with_progress(tmp_path):
    source = handmade.echo([], payload=np.random.default_rng(0).bytes(17 << 20))
    handmade.build(source, tmp_path)
    script = """
        const traces = [[], []];
        await load({ onProgress: (step) => traces[0].push(step) });
        await load({ weights: `${site}/echo.weight`, onProgress: (step) => traces[1].push(step) });
        return traces;
    """
    with web.serve(tmp_path) as site:
        traces = evaluate(tmp_path, script, site=site.url)
    for trace in traces:
        counts = [step["loaded"] for step in trace]
        assert len(counts) > 1 and counts == sorted(set(counts))
        assert trace[-1] == {"loaded": len(source.weights), "total": len(source.weights)}
    assert (tmp_path / "echo.wasm").stat().st_size < 4096


def test_a_bad_file_is_named_with_its_cause(scaler, tmp_path):
    module, weights = ((scaler / f"scaler.{kind}").read_bytes() for kind in ("wasm", "weight"))
    page = b"\xef\xbb\xbf\n<!doctype html>" + b" " * 200
    cases = [
        ("wasm", page, "not a WebAssembly module, but an HTML page"),
        ("wasm", b"", "not a WebAssembly module"),
        ("wasm", module[:-9], "cannot be compiled"),
        ("wasm", module[:8], "not built by onnc-wasm"),
        ("wasm", module.replace(b'"name":"scaler"', b'"name":"others"'), "another build"),
        ("wasm", None, "cannot be read"),
        ("weights", page, "not a weight file, but an HTML page"),
        ("weights", b"", "not a weight file"),
        ("weights", weights[:100], "cut short, at 100 of 128 bytes"),
        ("weights", weights + b"\0", "longer than its 128 bytes"),
        ("weights", weights[:-1] + bytes([weights[-1] ^ 1]), "damaged"),
        ("weights", handmade.scaler(seed=1).weights, "not the weights of this build"),
        ("weights", handmade.echo([]).weights, "not the weights of this build"),
        ("weights", None, "cannot be read"),
    ]
    for index, (_, content, _) in enumerate(cases):
        if content is not None:
            (tmp_path / str(index)).write_bytes(content)
    script = """
        const open = () => fs.readdirSync("/dev/fd").length, before = open();
        const tryAll = (base) =>
          Promise.all(options.map((key, i) => failure(() => load({ [key]: `${base}/${i}` }))));
        const local = await tryAll(places[0]), leaked = open() - before;
        return [leaked, local, await tryAll(places[1])];
    """
    with web.serve(tmp_path) as site:
        places = [tmp_path, site.url]
        leaked, *said = evaluate(scaler, script, places=places, options=[c[0] for c in cases])
    assert leaked == 0
    for place, messages in zip(places, said, strict=True):
        for index, (message, (_, _, words)) in enumerate(zip(messages, cases, strict=True)):
            assert message.startswith(f"{place}/{index}: ") and words in message
    assert "ENOENT" in said[0][-1] and "HTTP 404" in said[1][-1]


def test_a_bad_call_is_refused_and_the_next_one_works(scaler):
    cases = {
        "{ ...ones(1), z: 1 }": 'no input is named "z"',
        "{ x: ones(1).x }": 'input "row" is missing',
        "undefined": 'input "x" is missing',
        "{ ...ones(1), x: new Float64Array(16) }": "takes Float32Array, not Float64Array",
        "{ ...ones(1), x: Array(16).fill(0) }": "takes Float32Array, not Array",
        "{ ...ones(1), x: new Float32Array(17) }": "[rows,16], which 17 values do not tell",
        "{ ...ones(1), x: { data: ones(2).x, shape: [1, 16] } }": "16 values, not 32",
        "{ ...ones(1), x: { data: ones(2).x, shape: [4, 8] } }": "[4,16], not [4,8]",
        "{ ...ones(1), x: { data: ones(1).x.subarray(8), shape: [0.5, 16] } }": '"rows" is 0.5',
        "ones(65)": 'size "rows" is 65, but the model was built for 1..64',
        "{ ...ones(1), row: Int32Array.of(1) }": "an index is out of range",
    }
    script = f"""
        const model = await load(), results = [];
        for (const feeds of [{", ".join(cases)}])
          results.push([await failure(() => model.run(feeds)), firstRow(model)]);
        model.close();
        model.close();
        return [results, await failure(() => firstRow(model))];
    """
    results, after_close = evaluate(scaler, script)
    for (message, row), words in zip(results, cases.values(), strict=True):
        assert words in message and row == SCALES
    assert after_close == "the model is closed"


def test_lengths_tell_sizes_in_any_order_and_odd_arrays_are_taken(tmp_path):
    ports = [
        Port("grid", "uint8", ("a", "b")),
        Port("line", "float16", ("b",)),
        Port("flag", "bool", ()),
    ]
    sizes = [Dimension("a", 0, 9), Dimension("b", 0, 9)]
    body = "static void run(void) { __builtin_memcpy(out0, sizes, 8); }"
    outputs = [Port("sizes", "int32", (2,))]
    handmade.build(handmade.source("m", ports, outputs, body, dimensions=sizes), tmp_path)
    script = """
        const model = await load();
        const run = (a, b, flag = 1) => [...model.run({
          grid: new Uint8ClampedArray(a * b), line: new Float16Array(b), flag: Buffer.of(flag),
        }).sizes.data];
        const refusals = [await failure(() => run(2, 0)), await failure(() => run(1, 1, 2))];
        return [run(2, 3), run(0, 4), ...refusals];
    """
    plain, empty, ambiguous, not_bool = evaluate(tmp_path, script)
    assert (plain, empty) == ([2, 3], [0, 4])
    assert "pass { data, shape }" in ambiguous and "only 0 and 1" in not_bool


def test_views_lie_in_the_modules_memory(scaler):
    script = """
        const model = await load(), views = model.views({ rows: 2 });
        const { x } = views.inputs;
        x.fill(1);
        views.run();
        const { y, positive } = views.outputs, first = [...positive];
        model.run(ones(5));
        x.fill(2);
        views.run();
        const kept = views.outputs.y === y && y.buffer === x.buffer, second = [...y];
        x.fill(0);
        views.run();
        return [first, second, kept, views.shapes, await failure(() => model.views())];
    """
    first, second, kept, shapes, without_sizes = evaluate(scaler, script)
    assert first == [scale for scale in SCALES if scale > 0]
    assert second == [2 * scale for scale in SCALES] * 2 and kept
    assert shapes == {"y": [2, 16], "positive": [0]}
    assert 'size "rows" is undefined' in without_sizes


def test_two_embedded_models_are_two_files(tmp_path):
    for seed in (0, 1):
        build = handmade.build(handmade.scaler(seed=seed), tmp_path / str(seed), embed=True)
        assert not list(build.glob("*.w*"))
        shutil.copy(build / "scaler.mjs", tmp_path / f"{seed}.js.mjs")
    script = """
        // As in a worklet, for the second model.
        const { load: loadFirst } = await import(`${files}/0.js.mjs`), first = await loadFirst();
        const { load: loadSecond } = await import(`${files}/1.js.mjs`);
        for (const key of ["Buffer", "URL", "fetch", "TextDecoder", "atob"]) delete globalThis[key];
        delete Uint8Array.fromBase64;
        return [await loadSecond(), first].map(firstRow);
    """
    rows = evaluate(tmp_path / "0", script, files=tmp_path.as_uri())
    assert rows == [handmade.scales(1).tolist(), SCALES]
    with refused("an embedded build is for JavaScript"):
        onnc_wasm.load(tmp_path / "0")


def test_names_stay_text(tmp_path):
    names = [
        "__proto__",
        "constructor",
        "0",
        '*/ "; throw `${1}` //',
        "</script>\n\u2028é😀",
        "??/",
    ]
    source = handmade.echo([Port(name, "uint8", (1,)) for name in names], name="it's #1 ?é 100%")
    inputs = {name: np.array([index], np.uint8) for index, name in enumerate(names)}
    assert_same(node.run(handmade.build(source, tmp_path / "wasm"), inputs), inputs)
    for target in ("wasi", "native"):
        build = handmade.build(source, tmp_path / target, target=target)
        assert_same(onnc_wasm.load(build).run(inputs), inputs)


def test_the_folder_is_a_small_package(scaler, tmp_path):
    fields = json.loads((scaler / "package.json").read_text())
    assert "dependencies" not in fields
    installed = tmp_path / "node_modules" / fields["name"]
    installed.mkdir(parents=True)
    for name in ["package.json", *fields["files"]]:
        shutil.copy(scaler / name, installed)
    user = Path(tmp_path, "user.mjs")
    user.write_text('export { load } from "scaler";')
    assert evaluate(tmp_path, "return firstRow(await load());") == SCALES
    assert len(gzip.compress((scaler / "scaler.mjs").read_bytes())) < 12_000
