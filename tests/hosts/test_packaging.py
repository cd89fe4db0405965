"""A build as a package: packed by npm, in Cloudflare's workerd, and under TypeScript."""

import json
import re
import shutil
import subprocess

import pytest

from onnc_wasm.artifact.manifest import Port
from tests.support import handmade, node, web
from tests.support.shared import CHECKOUT

pytestmark = pytest.mark.slow

SCALES = handmade.scales().tolist()


def run_tool(package, script, *arguments, folder):
    line = [node.NODE, web.package(package) / script, *arguments]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=200)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("flags", ["", '"nodejs_compat"'])
def test_workerd(threaded, tmp_path, flags):
    shutil.copytree(threaded, tmp_path, dirs_exist_ok=True)
    script = """
        const model = await load({ wasm, weights });
        return [...model.run({ x: new Float32Array(16).fill(1), row: Int32Array.of(0) }).y.data];
    """
    assert web.in_workerd(tmp_path, "scaler", script, flags) == SCALES


def test_typescript_knows_the_models_names_and_types(scaler, tmp_path):
    shutil.copytree(scaler, tmp_path / "node_modules" / "scaler")
    ports = [Port('*/ "odd"', "float16", ()), Port("class", "int64", (1,), ("cat",))]
    handmade.build(handmade.echo(ports), tmp_path / "out", embed=True)
    right = """
        import { load } from "scaler";
        import { load as loadEcho } from "./out/echo.mjs";
        const model = await load({ weights: fetch("w"), onProgress: ({ loaded }) => loaded + 1 });
        const x = new Float32Array(16), row = new Int32Array(1);
        const y: Float32Array = model.run({ x: { data: x, shape: [1, 16] }, row }).y.data;
        const width: 16 = model.views({ rows: 1 }).shapes.y[1];
        const echoed = (await loadEcho()).run({
          '*/ "odd"': new Float16Array(1), class: new BigInt64Array(1) });
        const labels: string[] = echoed.class.data;
        const remote = await load({ worker: true, cache: false, weights: ["a", fetch("b")] });
        const later = remote.run({ x, row }, { signal: AbortSignal.timeout(9) });
        const z: Float32Array = (await later).y.data;
    """
    wrong = [
        "model.run({ z: x, row });",
        "model.run({ x });",
        "model.run({ x: new Float64Array(16), row });",
        "model.run({ x, row }).z;",
        "model.views();",
        "remote.views({ rows: 1 });",
        "remote.run({ x, row }).y;",
    ]
    (tmp_path / "user.mts").write_text("\n".join([right, *wrong]))
    options = ["--strict", "--noEmit", "--module", "nodenext", "--target", "esnext", "user.mts"]
    _, said = run_tool("typescript", "bin/tsc", *options, folder=tmp_path)
    first = right.count("\n") + 2
    errors = re.findall(r"^(\S+)\((\d+),\d+\): error", said, re.MULTILINE)
    assert errors == [("user.mts", str(first + i)) for i in range(len(wrong))], said


@pytest.mark.parametrize(
    ("libraries", "types", "code"),
    [
        ("es2020", "", "(await load({ weights: new Uint8Array(1) })).close();"),
        ("esnext", "node", 'await load({ wasm: new URL("file:///a"), weights: fetch("b") });'),
        ("esnext,dom", "", None),
    ],
    ids=["bare", "node", "the example for Cloudflare"],
)
def test_the_types_need_no_library_of_a_host(tmp_path, libraries, types, code):
    ports = [Port("y", "float32", (2,))]
    handmade.build(handmade.echo(ports, "NAME"), tmp_path / "out")
    page = (CHECKOUT / "docs" / "javascript.md").read_text()
    example = re.findall(r"```js\n(.*?)```", page, re.DOTALL)[-1]
    example = example.replace("let loading;", "let loading: ReturnType<typeof load>;")
    example = example.replace("(request)", "(request: Request)")
    code = f'import {{ load }} from "./out/NAME.mjs"; {code}' if code else example
    (tmp_path / "user.mts").write_text(code)
    (tmp_path / "assets.d.ts").write_text('declare module "*.wasm"; declare module "*.weight";')
    options = ["--strict", "--noEmit", "--module", "nodenext", "--target", "es2020"]
    options += ["--lib", libraries, "--types", types, "--typeRoots", web.package("@types")]
    said = run_tool("typescript", "bin/tsc", *options, "user.mts", "assets.d.ts", folder=tmp_path)
    assert said == (0, "")


@pytest.mark.parametrize("name", ["m[1]", "{a,b}", "!m", "#m", " m", "+(m|n)", "a?", "a\\b é"])
def test_npm_packs_every_file_whatever_the_name(tmp_path, name):
    npm = shutil.which("npm") or pytest.skip("npm is not on PATH")
    handmade.build(handmade.echo([], name), tmp_path)
    (tmp_path / "notes.txt").touch()
    line = [npm, "pack", "--dry-run", "--json", "--offline"]
    (report,) = json.loads(subprocess.check_output(line, cwd=tmp_path, stderr=subprocess.DEVNULL))
    suffixes = ("mjs", "d.mts", "wasm", "relaxed.wasm", "cranelift.wasm", "weight")
    expected = {"package.json", *(f"{name}.{suffix}" for suffix in suffixes)}
    assert {file["path"] for file in report["files"]} == expected
