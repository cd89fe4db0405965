import io
import random
import tarfile
import zipfile

import pytest

from onnc_wasm.formats import archives
from onnc_wasm.formats.archives import unpack
from tests.support.refusals import refused


def make_tar(path, files, links=()):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        for kind, name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            tar.addfile(member)
    return path


def make_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("make", [make_tar, make_zip])
def test_files_are_unpacked(tmp_path, make):
    unpack(make(tmp_path / "a", {"./m/é x/y.pb": b"hello"}), tmp_path / "out")
    assert (tmp_path / "out/m/é x/y.pb").read_bytes() == b"hello"


@pytest.mark.parametrize("make", [make_tar, make_zip])
@pytest.mark.parametrize("name", ["../escaped", "m/../../escaped", "{}/escaped", "..\\escaped"])
def test_a_member_outside_the_folder_is_refused(tmp_path, make, name):
    archive = make(tmp_path / "a", {name.format(tmp_path): b"x"})
    with refused(archive, "leads outside"):
        unpack(archive, tmp_path / "out")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_a_link_is_copied_from_inside_and_refused_to_outside(tmp_path, kind):
    unpack(make_tar(tmp_path / "a", {"x": b"hello"}, [(kind, "y", "x")]), tmp_path / "out")
    assert not (tmp_path / "out/y").is_symlink()
    assert (tmp_path / "out/y").read_bytes() == b"hello"
    with refused("'y' leads outside"):
        unpack(make_tar(tmp_path / "b", {}, [(kind, "y", "../a")]), tmp_path / "out")


@pytest.mark.parametrize("make", [make_tar, make_zip])
def test_a_cut_archive_is_refused(tmp_path, make):
    archive = make(tmp_path / "a", {"x": random.Random(0).randbytes(50_000)})
    archive.write_bytes(archive.read_bytes()[:30_000])
    with refused(archive, "cannot unpack"):
        unpack(archive, tmp_path / "out")


def test_the_size_limit_stops_a_member_before_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 10)
    with refused("holds more than"):
        unpack(make_tar(tmp_path / "a", {"x": bytes(11)}), tmp_path / "out")
    assert not (tmp_path / "out/x").exists()
