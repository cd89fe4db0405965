"""The benchmark's own logic. No test here depends on how fast anything runs."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from benchmarks import chart, compiling, contenders, race, report
from benchmarks.cases import CLASSIC, Case
from benchmarks.results import Results
from benchmarks.trial import Trial
from models import digits
from tests.support.editing import noise, run
from tests.support.refusals import refused
from tests.support.shared import CHECKOUT


def row(text, title):
    line = next(line for line in text.splitlines() if line.startswith(f"| {title}"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


def speeds(*ratios):
    pairs = zip(CLASSIC, ratios, strict=False)
    return Results("a machine", {name: {"ms.peer": 10 * x, "ms.node": 10} for name, x in pairs})


def test_a_race_takes_turns_and_leaves_out_warming_and_outliers():
    order = []

    def runner(name, times):
        remaining = iter(times)
        return lambda _: order.append(name) or [next(remaining)]

    tiering_up = runner("a", [90, 90, 40, 10, 10, 10, 10, 11, 99, 12])
    steady = runner("b", [20, 20, 20, 20, 21, 22, 1])
    assert race.race({"a": tiering_up, "b": steady}, rounds=3) == {"a": 12, "b": 21}
    assert "".join(order[-6:]) == "abbaab"


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda values: values + np.float32(2e-4) * values.max(), "2.0e-04 of the largest"),
        (lambda values: values * np.nan, "it is nan"),
        (lambda values: values[1:], "is 9, not 10"),
    ],
)
def test_a_wrong_output_cannot_score(damage, phrase, tmp_path):
    trial = Trial(Case("digits", lambda: digits.MODEL), tmp_path / "trial")
    job = trial.job(compiled=False)
    image = np.fromfile(job["inputs"][0]["file"], np.float32).reshape(1, 1, 8, 8)
    right = run(onnx.load(digits.MODEL), image=image)["probabilities"].ravel()
    right.tofile(job["outputs"]["probabilities"])
    trial.check_outputs("someone")
    damage(right).tofile(job["outputs"]["probabilities"])
    with refused("someone", phrase):
        trial.check_outputs("someone")


def test_a_worker_that_dies_is_an_error_and_not_a_hang(tmp_path):
    trial = Trial(Case("digits", lambda: digits.MODEL), tmp_path / "trial")
    with refused("node: the worker ended"), contenders.start("node", trial):
        pass  # Nothing has been built.


def test_verdicts():
    text = report.markdown(speeds(1, 4, 4, 4, 4, 4, 4, 8, 8))
    assert row(text, "One thread in Node, geometric mean") == ["4.00x", "≥ 3.5x", "met"]
    assert row(text, "One thread in Node, worst") == ["1.00x", "≥ 1.4x", "**missed**"]
    assert "wasmtime" not in text


def test_a_ceiling_is_judged_by_the_worst_model():
    figures = {name: {"arena.size": 100, "arena.live": 100} for name in CLASSIC}
    figures["alexnet"]["arena.size"] = 120
    text = report.markdown(Results("a machine", figures))
    assert row(text, "Arena over") == ["1.20", "≤ 1.15", "**missed**"]


def test_part_of_a_set_meets_no_target():
    text = report.markdown(speeds(9, 9))
    assert row(text, "One thread in Node, geometric mean")[-1] == "only 2 of 9 measured"


def test_rewriting_the_page_keeps_its_prose(tmp_path):
    page = tmp_path / "performance.md"
    original = (CHECKOUT / "docs" / "performance.md").read_text(encoding="utf-8")
    page.write_text(original, encoding="utf-8")
    report.rewrite(page, "old figures")
    report.rewrite(page, "new figures")
    before, after = original.partition(report.BEGIN)[0], original.partition(report.END)[2]
    expected = f"{before}{report.BEGIN}\n\nnew figures\n{report.END}{after}"
    assert page.read_text(encoding="utf-8") == expected


def test_the_chart_shows_each_model_and_is_reproducible():
    picture = chart.svg(speeds(2.5, 3.1))
    assert {"alexnet", "2.5", "zfnet", "3.1"} <= set(ElementTree.fromstring(picture).itertext())
    assert picture == chart.svg(speeds(2.5, 3.1))


def test_the_growing_model_has_the_nodes_asked_for():
    model = compiling.residual_chain(nodes=200, width=16)
    assert len(model.graph.node) == 200
    assert np.isfinite(run(model, x=noise(4, 16))["y"]).all()


@pytest.mark.slow
def test_every_measure_of_one_model(tmp_path):
    file = tmp_path / "results.json"
    flags = ["--models", "squeezenet", "--rounds", "1", "--save", file]
    subprocess.run([sys.executable, "-m", "benchmarks", *flags], cwd=CHECKOUT, check=True)
    figures = Results.read(file).figures["squeezenet"]
    timed = contenders.CONTENDERS.keys() - {"twin", "xnnpack"}  # These concern other models.
    assert {f"ms.{name}" for name in timed} <= figures.keys()
    assert {"start.peer", "size.wasm", "arena.live", "compile.seconds"} <= figures.keys()
