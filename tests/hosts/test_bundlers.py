"""A new project installs a build with npm, and goes through its bundler to a page in Chromium."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import time

import pytest

from onnc_wasm.artifact.manifest import Port
from tests.support import handmade, node, web

pytestmark = pytest.mark.slow

QUIET = {
    "NEXT_TELEMETRY_DISABLED": "1",
    "NEXT_IGNORE_INCORRECT_LOCKFILE": "1",
    "npm_config_update_notifier": "false",
}
PAGE = '<!doctype html><meta charset="utf-8"><script type="module" src="{}"></script>'
# Vite inlines the small files of `scaler`, but not the others. `echo` is not installed.
MAIN = """
    import { load as loadLinked } from "linked";
    import { load as loadPacked } from "packed";
    import { load as loadEcho } from "./out/naïve echo.mjs";
    export async function main() {
      const rows = [];
      for (const load of [loadLinked, loadPacked]) {
        for (const worker of [false, true]) {
          const model = await load({ threads: 2, worker, cache: worker });
          const feeds = { x: new Float32Array(16).fill(1), row: Int32Array.of(0) };
          rows.push([model.threads, [...(await model.run(feeds)).y.data]]);
          model.close();
        }
      }
      return [...rows, [...(await loadEcho()).run(Uint8Array.of(4, 2)).x.data]];
    }
"""
EXPECTED = [*([2, handmade.scales(seed).tolist()] for seed in (0, 0, 1, 1)), [4, 2]]


def run(*line, folder):
    done = subprocess.run(
        line, cwd=folder, env=os.environ | QUIET, capture_output=True, text=True, timeout=400
    )
    said = done.stdout + done.stderr
    assert done.returncode == 0, said
    return said


def assert_no_warning(said):
    assert not re.search("warning|externalized|critical|⚠", said, re.IGNORECASE), said


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    npm = shutil.which("npm") or pytest.skip("npm is not on PATH")
    root = tmp_path_factory.mktemp("project")
    handmade.build(handmade.scaler("linked"), root / "linked", threads=True)
    packed = handmade.in_parts(handmade.scaler("packed", seed=1), 90)
    handmade.build(packed, root / "packed", threads=True)
    large = handmade.echo([Port("x", "uint8", (2,))], "naïve echo", payload=bytes(64 * 1024))
    handmade.build(handmade.in_parts(large, 40_000), root / "app" / "src" / "out")
    (root / "app" / "src" / "main.js").write_text(MAIN)
    (root / "app" / "package.json").write_text('{ "name": "app", "type": "module" }')
    run(npm, "pack", "./packed", "--offline", folder=root)
    shutil.rmtree(root / "packed")
    sources = "../linked", "../packed-0.0.0.tgz"
    run(npm, "install", "--offline", "--no-audit", *sources, folder=root / "app")
    return root


@pytest.fixture
def app(template, tmp_path):
    shutil.copytree(template, tmp_path, symlinks=True, dirs_exist_ok=True)
    app = tmp_path / "app"
    (app / "src" / "index.js").write_text('import { main } from "./main.js"; window.main = main;')
    return app


def visit(url):
    return web.in_chromium(
        url,
        """
        for (let i = 0; i < 1000 && !window.main; i++)
          await new Promise((resolve) => setTimeout(resolve, 50));
        return window.main();
        """,
    )


@contextlib.contextmanager
def server(*line, folder):
    """Runs a script of Node's on a free port, and gives its address once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        address = placeholder.getsockname()
    line = [node.NODE, *line, "--port", str(address[1])]
    with web.started(line, cwd=folder, env=os.environ | QUIET, stdin=subprocess.PIPE) as process:
        for _ in range(2000):
            assert process.poll() is None
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(address):
                break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{address[1]}"


@pytest.mark.parametrize("mode", ["dev", "build"])
@pytest.mark.parametrize("version", ["vite", "vite-7"])
def test_vite(app, version, mode):
    vite = web.package(version) / "bin" / "vite.js"
    (app / "index.html").write_text(PAGE.format("/src/index.js"))
    if mode == "dev":
        settings = {"server": {"headers": web.ISOLATION}}
        (app / "vite.config.js").write_text(f"export default {settings};")
        with server(vite, "--host", "127.0.0.1", folder=app) as url:
            assert visit(url) == EXPECTED
    else:
        assert_no_warning(run(node.NODE, vite, "build", folder=app))
        with web.serve(app / "dist", web.ISOLATION) as site:
            assert visit(site.url) == EXPECTED


@pytest.mark.parametrize("mode", ["development", "production"])
def test_webpack(app, mode):
    webpack = web.package("webpack-cli") / "bin" / "cli.js"
    pages = app / ("public" if mode == "development" else "dist")
    pages.mkdir()
    (pages / "index.html").write_text(PAGE.format("/main.js"))
    if mode == "development":
        web.package("webpack-dev-server")
        settings = {"mode": mode, "devServer": {"headers": web.ISOLATION}}
        (app / "webpack.config.js").write_text(f"export default {settings};")
        with server(webpack, "serve", "--host", "127.0.0.1", folder=app) as url:
            assert visit(url) == EXPECTED
    else:
        assert_no_warning(run(node.NODE, webpack, f"--mode={mode}", folder=app))
        assert str(app.parent) not in (pages / "main.js").read_text()
        with web.serve(pages, web.ISOLATION) as site:
            assert visit(site.url) == EXPECTED


NEXT_PAGE = """
    "use client";
    import { useEffect } from "react";
    import { main } from "../main.js";
    export default function Page() {
      useEffect(() => void (window.main = main), []);
    }
"""
NEXT_LAYOUT = "export default ({ children }) => <html><body>{children}</body></html>;"


@pytest.mark.parametrize("mode", ["dev", "build"])
@pytest.mark.parametrize("bundler", ["--turbopack", "--webpack"])
def test_next(app, bundler, mode, monkeypatch):
    (app.parent / "node_modules").symlink_to(web.PACKAGES)
    (pages := app / "src" / "app").mkdir()
    (pages / "page.js").write_text(NEXT_PAGE)
    (pages / "layout.js").write_text(NEXT_LAYOUT)
    headers = [{"key": key, "value": value} for key, value in web.ISOLATION.items()]
    (app / "next.config.js").write_text(f"""
        export default {{
          headers: () => [{{ source: "/:path*", headers: {headers} }}],
          turbopack: {{ root: "{os.path.commonpath([app, web.PACKAGES.resolve()])}" }},
          experimental: {{ agentUpgrade: false }},
        }};
    """)
    program = web.package("next") / "dist" / "bin" / "next"
    command = ["dev", bundler] if mode == "dev" else ["start"]
    # The dev server's check for a newer version has no switch, so it gets a registry of ours.
    with web.serve(pages) as registry:
        monkeypatch.setenv("npm_config_registry", registry.url)
        if mode == "build":
            (app / ".next" / "cache").mkdir(parents=True)  # Where CI is set, it warns of none.
            assert_no_warning(run(node.NODE, program, "build", bundler, folder=app))
        with server(program, *command, "--hostname", "127.0.0.1", folder=app) as url:
            assert visit(url) == EXPECTED
