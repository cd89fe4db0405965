"""`inspect` tells what a model holds and compiles to, even where it cannot be built."""

import itertools
import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest

import onnc_wasm
from onnc_wasm import inspection
from onnc_wasm.inspection import Value
from onnc_wasm.tools.inspection.page import rows_of
from tests.support import web
from tests.support.cases import ints
from tests.support.commands import succeed
from tests.support.graphs import Graph
from tests.support.random_graphs import random_model
from tests.support.shared import CHECKOUT

HOSTILE = """"'><script>document.title = "run"</script></title></svg><img src=x>\x1b[2J"""


def residual(declared=None):
    g = Graph()
    x = g.input(4, 8, declared=declared)
    hidden = g.Relu(g.MatMul(x, g.Transpose(g.normal(16, 8))))
    return g.model(g.Reshape(g.Add(g.MatMul(hidden, g.normal(16, 8)), x), ints(-1)))


def unbuildable():
    g = Graph()
    x = g.Relu(g.input(1, 3, declared=["batch", "width"]))
    return g.model(g.Neg(g.Mystery(x, domain="example", power=1.5)))


def hostile():
    """Each kind of name is markup, and a control sequence."""
    model = residual([HOSTILE, 8])
    model.producer_name = HOSTILE
    for port in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        port.name += HOSTILE
    for node in model.graph.node:
        node.name = HOSTILE + node.output[0]
        for names in (node.input, node.output):
            names[:] = [name + HOSTILE for name in names]
    return model


def fused(report):
    return [[report.nodes[index].operator for index in call.nodes] for call in report.plan.calls]


def test_the_graph_and_what_was_fused():
    report = inspection.inspect(residual())
    assert report.inputs == (Value("v0", "float32", (4, 8)),)
    assert [value.shape for value in report.outputs] == [(32,)]
    assert report.operators[0] == inspection.Operator("MatMul", 2, True)
    assert (report.parameters, report.weight_bytes) == (257, 1032)
    assert [node.sources for node in report.nodes] == [(), (0,), (1,), (2,), (3,), (4,)]
    assert [node.constant for node in report.nodes] == [True, *[False] * 5]
    assert report.nodes[1].outputs[0].shape == (4, 16)
    assert fused(report) == [["MatMul", "Relu"], ["MatMul", "Add"]]
    assert [node.calls for node in report.nodes] == [(), (0,), (0,), (1,), (1,), ()]
    assert report.plan.flops == 2 * (2 * 4 * 8 * 16)
    assert not report.problems


def test_the_figures_are_the_builds(tmp_path):
    options = {"dims": {"rows": (1, 9)}}
    report = inspection.inspect(residual(["rows", 8]), **options)
    built = onnc_wasm.build(residual(["rows", 8]), tmp_path, **options)
    assert (report.ranges, report.outputs[0].shape) == ({"rows": (1, 9)}, ("8*rows",))
    assert report.plan.memory_bytes == built.memory_bytes
    assert report.plan.arena_bytes == built.manifest.arena_bytes
    assert report.plan.weight_file_bytes == built.files["model.weight"]


@pytest.mark.parametrize("seed", range(6))
def test_the_plan_holds_together(seed):
    case = random_model([seed])
    report = inspection.inspect(case.model, dims=case.dims)
    plan = report.plan
    for number, call in enumerate(plan.calls):
        for buffer in (plan.buffers[index] for index in (*call.reads, *call.writes)):
            assert buffer.first <= number <= buffer.last
            assert buffer.offset + buffer.size <= plan.arena_bytes
    for a, b in itertools.combinations(plan.buffers, 2):
        meet = max(a.offset, b.offset) < min(a.offset + a.size, b.offset + b.size)
        assert not meet or max(a.first, b.first) >= min(a.last, b.last)
    shown = [number for row in rows_of(report) for number in row.calls]
    assert sorted(shown) == list(range(len(plan.calls)))


@pytest.mark.parametrize("name", ["llama_optimum", "dinov2"])
def test_no_more_is_live_than_an_open_arena_holds(name):
    plan = inspection.inspect(CHECKOUT / f"tests/models/exported/{name}.onnx").plan
    alive = (
        {(each.offset, each.size) for each in plan.buffers if each.first < number <= each.last}
        for number in range(len(plan.calls))
    )
    between_calls = max(sum(size for _, size in blocks) for blocks in alive)
    assert plan.is_open and between_calls <= plan.peak_live_bytes <= plan.arena_bytes


def test_subgraphs_and_operators_that_expand():
    g = Graph(opset=18)
    x, flag = g.input(2, 4), g.input(value=True)
    then, otherwise = g.subgraph(lambda: g.Neg(x)), g.subgraph(lambda: g.Abs(x))
    chosen = g.If(flag, then_branch=then, else_branch=otherwise)
    report = inspection.inspect(g.model(g.CenterCropPad(chosen, ints(4, 2))))
    by_operator = {node.operator: node for node in report.nodes}
    assert report.nodes[by_operator["Neg"].parent] is by_operator["If"]
    assert by_operator["Neg"].calls
    assert by_operator["CenterCropPad"].calls


def test_a_model_that_cannot_be_built():
    report = inspection.inspect(unbuildable())
    assert (report.plan, report.unbound) == (None, ("batch", "width"))
    assert [each.name for each in report.operators if not each.supported] == ["example.Mystery"]
    assert report.nodes[0].outputs[0].shape == ("batch", "width")
    assert report.nodes[1].attributes == {"power": "1.5"}
    for shown in (inspection.as_text(report), inspection.as_html(report)):
        assert "example.Mystery at opset 1" in shown


def test_a_refusal_midway_leaves_the_shapes_up_to_it():
    g = Graph()
    report = inspection.inspect(g.model(g.Reshape(g.Transpose(g.input(2, 3)), ints(5))))
    assert report.nodes[0].outputs[0].shape == (3, 2)
    assert "cannot become [5]" in report.problems[0]


def test_lanes_follow_the_edges():
    rows = rows_of(inspection.inspect(residual()))
    assert [(row.kind, row.lane, row.arriving, row.passing) for row in rows] == [
        ("input", 0, [], []),
        ("work", 1, [0], [0]),
        ("work", 0, [0, 1], []),
        ("free", 0, [0], []),
        ("output", 0, [0], []),
    ]


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(residual(["rows", 8]), "net.onnx")
    text = succeed("inspect", "net.onnx", "--html")
    for line in (r"v0 +float32 \[1, 8\]", "2  MatMul", "work +512 FLOP", "'rows' is taken as 1"):
        assert re.search(line, text)
    assert "Buffer plan" in (tmp_path / "net.html").read_text("utf-8")
    data = json.loads(
        succeed("inspect", "net.onnx", "--json", "--dim", "rows=2", "--html", "a.html")
    )
    assert (data["inputs"][0]["shape"], data["plan"]["flops"]) == ([2, 8], 1024)
    assert (tmp_path / "a.html").exists()


def test_a_reader_that_stops_early_gets_no_complaint(tmp_path):
    onnx.save(random_model(range(40)).model, tmp_path / "net.onnx")  # Its report fills a pipe.
    command = [sys.executable, "-m", "onnc_wasm", "inspect", tmp_path / "net.onnx", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"{"
        process.stdout.close()
        assert process.stderr.read() == b""


def tags_of(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, *dict(attributes)))
    parser.feed(page)
    return tags


def test_names_stay_text_and_nothing_is_fetched():
    report = inspection.inspect(hostile(), dims={HOSTILE: (1, 4)})
    plain = inspection.inspect(residual(["rows", 8]), dims={"rows": (1, 4)})
    tags = tags_of(inspection.as_html(report))
    assert tags == tags_of(inspection.as_html(plain))
    assert not {"src", "href"} & set(itertools.chain(*tags))
    assert "\x1b" not in inspection.as_text(report) + inspection.as_json(report)


@pytest.mark.slow
def test_the_page_in_a_browser(tmp_path):
    page = inspection.as_html(inspection.inspect(hostile()))
    (tmp_path / "index.html").write_text(page, "utf-8")
    script = """
        const visible = () => document.querySelectorAll(".row:not(.titles, [hidden])").length;
        const before = visible();
        document.querySelector("[data-find=Relu]").click();
        const found = visible();
        document.querySelector("[data-call='1']").dispatchEvent(new Event("click"));
        const opened = document.querySelector("details[open] .chips").textContent.match(/\\w+/g);
        return [before, found, visible(), opened, document.title];
    """
    with web.serve(tmp_path) as site:
        seen = web.in_chromium(site.url, script)
    assert seen == [5, 1, 5, ["MatMul", "Add"], "model · onnc-wasm inspect"]


def branching():
    """Two convolutions fill the buffer of one Concat, and only one node is a Pad."""
    g = Graph()
    batch = "a_batch_whose_name_is_wider_than_a_phone"
    x = g.input(1, 8, 6, 6, declared=[batch, 8, 6, 6])
    halves = [g.Conv(x, g.normal(8, 8, 3, 3), pads=[1] * 4) for _ in range(2)]
    joined = g.Tanh(g.Conv(g.Concat(*halves, axis=1), g.normal(8, 16, 1, 1)))
    model = g.model(g.Pad(joined, ints(*[0, 0, 1, 1] * 2), mode="edge"))
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    return inspection.inspect(model, dims={batch: (1, 2)})


def test_every_node_that_writes_a_buffer_is_on_its_block():
    report = branching()
    blocks = re.findall(r"<rect .*?</rect>", inspection.as_html(report), re.DOTALL)
    assert sum("Conv_0" in block and "Conv_1" in block for block in blocks) >= 1
    for call in report.plan.calls:
        for buffer, node in itertools.product(call.writes, call.nodes):
            assert report.nodes[node].name in blocks[buffer]


@pytest.mark.slow
@pytest.mark.parametrize("width", [340, 640, 1280])
def test_following_searching_and_reading_the_page(tmp_path, width):
    report = branching()
    first, second = (node.calls[-1] for node in report.nodes[:2])
    [shared] = report.plan.calls[second].writes
    (tmp_path / "index.html").write_text(inspection.as_html(report), "utf-8")
    script = """
        const all = (selector) => [...document.querySelectorAll(selector)];
        const click = (selector) => all(selector)[0].dispatchEvent(new Event("click"));
        const isInView = (each) => each.getBoundingClientRect().top >= 0
            && each.getBoundingClientRect().bottom <= innerHeight;
        const seen = {};
        click("[data-find=Pad]");
        seen.chip = [all(".row:not([hidden]) .name").map((each) => each.title), count.value];
        Object.assign(all("#find")[0], { value: "conv_" }).dispatchEvent(new Event("input"));
        seen.typed = count.value;
        click(`#call-${second} [data-buffer]`);
        seen.block = all("rect.selected").filter(isInView).map((each) => each.id);
        click("rect.selected");
        seen.calls = all(".link.selected").map((each) => each.closest("[id^=call]").id);
        click(`#call-${first} [data-writer]`);
        seen.followed = isInView(all(`#call-${second}`)[0]) && count.value === "";
        for (const row of all("details")) row.open = true;
        seen.lines = Math.max(...all("td code").map((each) => each.getClientRects().length));
        seen.overflow = document.documentElement.scrollWidth > innerWidth;
        return seen;
    """
    with web.serve(tmp_path) as site:
        seen = web.in_chromium(site.url, script, width, first=first, second=second)
    rows = len(rows_of(report))
    assert seen.pop("lines") <= 3
    assert seen == {
        "chip": [["Pad_5"], f"1 of {rows} rows"],
        "typed": f"3 of {rows} rows",
        "block": [f"buffer-{shared}"],
        "calls": [f"call-{first}", f"call-{second}"],
        "followed": True,
        "overflow": False,
    }


def test_the_examples_of_the_python_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    g = Graph()
    x = g.input(1, 4, declared=["batch", "seq"])
    model = g.model(g.Relu(g.Add(x, np.float32(1))))
    model.graph.input[0].name = model.graph.node[0].input[0] = "x"
    onnx.save(model, "model.onnx")
    page, names = (CHECKOUT / "docs" / "python.md").read_text("utf-8"), {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        if "dask" not in example:  # That one is a program, which the session's tests run.
            exec(example, names)
    assert "['Add', 'Relu']" in capsys.readouterr().out
    for name in (*onnc_wasm.__all__, *inspection.__all__):
        assert re.search(rf"`[\w.]*\b{name}\b", page), name


def test_the_guide_to_the_architecture_shows_real_dumps(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    page = (CHECKOUT / "docs" / "architecture.md").read_text()
    printed = succeed("inspect", "models/digits/digits.onnx", "--dump", "all")
    stages = dict(part.split("\n", 1) for part in f"\n{printed}".split("\n== ")[1:])
    shown = dict(re.findall(r"```\w*\n== (\w+)\n(.*?)```", page, re.DOTALL))
    assert list(shown) == list(stages)
    for stage, text in shown.items():
        for excerpt in text.split("..."):
            assert "".join(excerpt.split()) in "".join(stages[stage].split())
