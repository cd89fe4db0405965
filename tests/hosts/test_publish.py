"""A build folder holds one whole build, whatever happens to the next."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from onnc_wasm.support import _commit
from onnc_wasm.support.publish import RECORD, publish
from tests.support.refusals import refused

OLD = {"m.wasm": b"old module", "m.weight": b"old weights", "c/old/model.c": b"old code"}
NEW = {"m.wasm": b"new module", "m.weight": b"new weights" * 100, "m.mjs": b"new loader"}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
    return {name: content for name, content in found.items() if not name.startswith(".")}


def publish_in_a_process(folder, preparation):
    program = f"""
import os, resource, signal, subprocess, sys
from onnc_wasm.support.publish import publish
{preparation}
publish({str(folder)!r}, {NEW!r})
"""
    line = [sys.executable, "-c", program]
    return subprocess.run(line, capture_output=True, text=True, start_new_session=True)


def test_stale_files_go_and_other_peoples_stay(tmp_path):
    publish(tmp_path, OLD | {"edited.txt": b"ours", "c/runtime.h": b"ours"})
    theirs = {"notes.txt": b"theirs", "c/theirs.c": b"theirs", "edited.txt": b"edited"}
    for name, content in theirs.items():
        (tmp_path / name).write_bytes(content)
    publish(tmp_path, NEW)
    assert contents(tmp_path) == NEW | theirs
    assert not (tmp_path / "c" / "old").exists()
    assert [path.name for path in tmp_path.glob(".*")] == [RECORD]


def test_the_folder_does_not_depend_on_its_history(tmp_path):
    publish(tmp_path / "used", OLD)
    (tmp_path / "used" / "m.weight").write_bytes(b"damaged")
    for folder in (tmp_path / "used", tmp_path / "deep" / "fresh"):
        publish(folder, NEW)
        assert contents(folder) == NEW
    assert (tmp_path / "used" / RECORD).read_bytes() == (folder / RECORD).read_bytes()


def test_unchanged_files_are_not_touched(tmp_path):
    publish(tmp_path, NEW)
    before = (tmp_path / "m.weight").stat().st_ino
    publish(tmp_path, NEW | {"m.mjs": b"newer"})
    assert (tmp_path / "m.weight").stat().st_ino == before


def test_other_peoples_files_are_never_overwritten(tmp_path):
    publish(tmp_path, OLD)
    theirs = {"m.mjs": b"theirs", "package.json": b"theirs"}
    for name, content in theirs.items():
        (tmp_path / name).write_bytes(content)
    with refused(tmp_path / "m.mjs", "not written by onnc-wasm"):
        publish(tmp_path, NEW)
    assert contents(tmp_path) == OLD | theirs
    (tmp_path / "m.mjs").unlink()
    publish(tmp_path, NEW | {"package.json": b"ours"})
    assert contents(tmp_path) == NEW | {"package.json": b"theirs"}


def test_nothing_outside_the_folder_is_touched(tmp_path):
    publish(tmp_path, {"keep": b"keep"})
    digest = json.loads((tmp_path / RECORD).read_text())["keep"]
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / RECORD).write_text(json.dumps({"../keep": digest}))
    publish(tmp_path / "out", NEW)
    with refused("cannot be the name of a file"):
        publish(tmp_path / "out", {"../keep": b""})
    with refused("not a folder"):
        publish(tmp_path / "keep", NEW)
    assert (tmp_path / "keep").read_bytes() == b"keep"


def test_a_full_disk(tmp_path):
    publish(tmp_path, OLD)
    done = publish_in_a_process(tmp_path, "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))")
    assert "cannot write the build: File too large" in done.stderr
    assert contents(tmp_path) == OLD and len(list(tmp_path.glob(".*"))) == 1


def test_killed_while_writing(tmp_path):
    publish(tmp_path, OLD)
    preparation = """
def on_event(event, arguments):
    if event == "open" and str(arguments[0]).endswith("staging/m.weight"):
        os.killpg(0, signal.SIGKILL)
sys.addaudithook(on_event)
"""
    assert publish_in_a_process(tmp_path, preparation).returncode == -signal.SIGKILL
    assert contents(tmp_path) == OLD
    publish(tmp_path, OLD)
    assert len(list(tmp_path.glob(".*"))) == 1


def test_killed_while_renaming(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    publish(tmp_path, OLD)
    preparation = "subprocess.Popen.communicate = lambda _: os.killpg(0, signal.SIGKILL)"
    assert publish_in_a_process(tmp_path, preparation).returncode == -signal.SIGKILL
    lock = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.close(lock)
    assert contents(tmp_path) == NEW


def test_a_rename_that_fails_undoes_the_others(tmp_path):
    root, stage = tmp_path / "out", tmp_path / "stage"
    publish(root, OLD)
    publish(stage, NEW)
    with pytest.raises(FileNotFoundError):
        _commit.commit(root, stage, [*NEW, "absent"], ["c/old/model.c"])
    assert contents(root) == OLD


def test_racing_builds_leave_one_of_them(tmp_path: Path):
    builds = [{name: bytes([n]) * 9999 for name in ("a", "b", f"own{n}")} for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda files: publish(tmp_path, files), builds))
    assert contents(tmp_path) in builds
