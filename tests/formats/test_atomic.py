import os

from onnc_wasm.support.atomic import write_file
from tests.support.refusals import refused


def test_a_file_is_replaced_through_its_link_and_keeps_its_mode(tmp_path):
    write_file(tmp_path / "new/file", "old")
    (tmp_path / "new/file").chmod(0o600)
    (tmp_path / "link").symlink_to("new/file")
    write_file(tmp_path / "link", "é")
    assert (tmp_path / "new/file").read_bytes() == b"\xc3\xa9"
    assert (tmp_path / "new/file").stat().st_mode & 0o777 == 0o600


def test_a_full_disk_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def write_half(path, data):
        path.write_text("ha")
        raise OSError(28, os.strerror(28))

    write_file(tmp_path / "file", b"old")
    monkeypatch.setattr("onnc_wasm.support.atomic.write_chunks", write_half)
    with refused(tmp_path / "file", "No space left"):
        write_file(tmp_path / "file", b"half")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]
