"""The download is only ever tried against a server that the test starts."""

import dataclasses
import hashlib
import http.server
import socket
import threading

import pytest

from onnc_wasm.detect import default_model
from onnc_wasm.tools.detect import detector
from tests.support.refusals import refused

CONTENT = b"the model" * 100_000
PATH = (
    "/onnxmodelzoo/tinyyolov2-8/resolve/869707e16e57006f97d98af54cfdc8a1d388ae61/tinyyolov2-8.onnx"
)


class Hub(http.server.BaseHTTPRequestHandler):
    """Redirects to the file, as the real hub does."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path == PATH:
            self.send_response(302)
            self.send_header("Location", "/blob")
            self.end_headers()
        else:
            self.send_response(self.server.status)
            self.send_header("Content-Length", len(CONTENT))
            self.end_headers()
            self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    file = dataclasses.replace(detector.TINY_YOLO_V2, sha256=hashlib.sha256(CONTENT).hexdigest())
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.status, server.body = [], 200, CONTENT
        monkeypatch.setattr(detector, "TINY_YOLO_V2", file)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("ONNC_WASM_CACHE", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_model_is_fetched_once_and_again_if_its_copy_is_damaged(hub):
    assert default_model().read_bytes() == CONTENT
    default_model().write_bytes(b"damaged")
    assert hub.requests == [PATH, "/blob"]
    assert default_model().read_bytes() == CONTENT
    assert hub.requests == [PATH, "/blob"] * 2


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, CONTENT[::-1], "SHA-256"),
        (200, CONTENT[:1000], "1,000 bytes"),
        (404, b"", "Not Found"),
    ],
    ids=["altered", "cut", "absent"],
)
def test_a_bad_download_is_refused_and_not_kept(hub, tmp_path, status, body, cause):
    hub.status, hub.body = status, body
    with refused(PATH, cause, "--model"):
        default_model()
    assert not list(tmp_path.iterdir())


def test_offline_the_message_says_what_to_do(monkeypatch, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with refused("cannot download", "--model", tmp_path / "models" / "tinyyolov2-8.onnx"):
            default_model()
