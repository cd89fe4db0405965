import pytest

from onnc_wasm.formats.labels import read_labels
from tests.support.refusals import refused

LABELS = ("tabby, tabby cat", "crème brûlée", "7 up")
TEXT = "\n".join(LABELS)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        (TEXT.replace("\n", "\r\n") + "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode(),
        ("\n" + TEXT.replace("\n", " \n\t\n") + "\n\n").encode(),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        "".join(f"{index}: {label}\n" for index, label in enumerate(LABELS)).encode(),
    ],
    ids=["plain", "notepad", "cr", "blank", "utf-16", "cp1252", "numbered"],
)
def test_text_as_editors_save_it(tmp_path, content):
    (tmp_path / "labels.txt").write_bytes(content)
    assert read_labels(tmp_path / "labels.txt") == LABELS


def test_labels_that_are_numbers_stay(tmp_path):
    (tmp_path / "digits.txt").write_text("0\n1\n2\n")
    assert read_labels(tmp_path / "digits.txt") == ("0", "1", "2")


@pytest.mark.parametrize(
    "content",
    [
        '["cat", "dog"]',
        '{"1": "dog", "0": "cat"}',
        '{"model_type": "vit", "id2label": {"0": "cat", "1": "dog"}}',
        '{"0": ["n01", "cat"], "1": ["n02", "dog"]}',
    ],
)
def test_json(tmp_path, content):
    (tmp_path / "labels.json").write_text(content)
    assert read_labels(tmp_path / "labels.json") == ("cat", "dog")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.txt", b"\n \n", "no labels"),
        ("x.txt", b"\x08\x03\0\0", "not a text file"),
        ("x.json", b'{"1": "cat"}', 'from "0" upwards'),
        ("x.json", b'["cat"', "not valid JSON"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with refused(name, cause):
        read_labels(tmp_path / name)
