import csv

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


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("shift_jis", "猫 犬 自転車 バイク 飛行機 ねこ"),
        ("gbk", "猫 狗 自行车 汽车 飞机 鸟"),
        ("cp1251", "кошка собака велосипед самолёт поезд птица"),
        ("cp949", "고양이 개 사람 자전거 자동차 비행기"),
        ("big5", "汽車 飛機 腳踏車 貓 狗 火車"),
        ("cp1252", "Bär Käse Hund Straße Löffel Föhn"),
        ("cp1252", "café cat dog jalapeño horse bird"),
        ("cp1252", "BMW Citroën Audi Škoda Fiat Opel"),
        ("utf-8", "🐈 é 猫 кот +AGE- ~{"),
    ],
)
@pytest.mark.parametrize("count", [2, 3, 6])
def test_short_lists_in_each_encoding(tmp_path, encoding, names, count):
    labels = tuple(names.split()[:count])
    for each in (encoding, "utf-8", "utf-8-sig", "utf-16", "utf-32"):
        (tmp_path / "labels.txt").write_bytes("\r\n".join(labels).encode(each))
        assert read_labels(tmp_path / "labels.txt") == labels


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_long_list(tmp_path, encoding):
    (tmp_path / "labels.txt").write_text("traffic light\n" * 20_000 + "café", encoding)
    assert read_labels(tmp_path / "labels.txt")[-1] == "café"


@pytest.mark.parametrize("name", ["labels.txt", "labels.csv"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("form", ["names", "numbered", "with a header"])
def test_csv_as_programs_write_it(tmp_path, name, quoting, delimiter, form):
    labels = (*LABELS, '12" record', '"Big" Ben', "a;b")
    rows = [[label] for label in labels] if form == "names" else list(enumerate(labels))
    with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows([("id", "name")] * (form == "with a header") + rows)
    assert read_labels(tmp_path / name) == labels


def test_only_a_csv_files_empty_cells_and_whole_cells_quotes_are_dropped(tmp_path):
    marks = (",", '"', ";", 'say "hi"', '"Big" Ben', '12" record')
    (tmp_path / "marks.txt").write_text("\n".join(marks))
    assert read_labels(tmp_path / "marks.txt") == marks
    (tmp_path / "sheet.csv").write_text('cat,,\n"dog, wild",,\n,,\n')
    assert read_labels(tmp_path / "sheet.csv") == ("cat", "dog, wild")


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
