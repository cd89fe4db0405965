"""A web server on loopback, headless Chromium, and the tools of tests/package.json."""

import contextlib
import functools
import http.server
import shutil
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from tests.support import node

PACKAGES = Path(__file__).resolve().parents[1] / "node_modules"
ISOLATION = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}


@dataclass
class Site:
    url: str
    requests: list[str] = field(default_factory=list)


@contextlib.contextmanager
def serve(folder: Path, headers: Mapping[str, str] | None = None) -> Iterator[Site]:
    class Handler(http.server.SimpleHTTPRequestHandler):
        def end_headers(self) -> None:
            site.requests.append(self.path)
            for name, value in (headers or {}).items():
                self.send_header(name, value)
            super().end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        site = Site(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            server.shutdown()


def package(name: str) -> Path:
    """The folder of an npm package. Skips the calling test where it is not installed."""
    if not (PACKAGES / name).is_dir():
        pytest.skip(f"{name} is absent: run .ci/install-test-tools")
    return PACKAGES / name


def chromium() -> str:
    """Skips the calling test where there is no browser, or nothing to drive it."""
    package("playwright-core")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    return path or pytest.skip("chromium is not on PATH")


def in_chromium(url: str, script: str, width: int = 1280, **values: Any) -> Any:
    """The result of an async function's body on a page, with each of `values` as a variable."""
    return node.evaluate(
        """
        const { chromium } = await import(driver);
        const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
        try {
          const page = await browser.newPage({ viewport: { width, height: 720 } });
          page.on("pageerror", (error) => console.error(error));
          await page.goto(url);
          const AsyncFunction = (async () => {}).constructor;
          const body = new AsyncFunction(`{ ${Object.keys(values)} }`, script);
          return await page.evaluate(body, values);
        } finally {
          await browser.close();
        }
        """,
        driver=(package("playwright-core") / "index.mjs").as_uri(),
        executablePath=chromium(),
        url=url,
        width=width,
        script=script,
        values=values,
    )
