"""A damaged model gets a clean refusal or becomes a module that works, and nothing else."""

import collections
import copy
import random

import onnx
import pytest

import onnc_wasm
from onnc_wasm import compiler, inspection
from onnc_wasm.artifact import abi
from onnc_wasm.codegen.emit import emit
from onnc_wasm.tools.run.inputs import seeded_inputs
from tests.conformance import node_tests
from tests.support.graphs import Graph
from tests.support.mutants import mutant, with_settings_fixed
from tests.support.random_graphs import random_model
from tests.support.refusals import mutations, refused

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 18, "local": 1]>
    varied (float[1, 2, 6, 6] x, int64[2] at, bool choice) => (float[1, 2] y, int64[1, 2] best)
    <
        float[2, 2, 1, 2] filters = {1, 2, 3, 4, 5, 6, 7, 8}, float[2] bias = {1, -1},
        int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 0}, float[4] scales = {1, 1, 2, 0.5},
        int64[2] flat = {1, -1}, int64[1] one = {1}, int64[1] nine = {9}, int64[1] two = {2},
        int64 turns = {3}
    > {
        padded = Pad <mode = "reflect"> (x, pads)
        sums = Conv <strides = [1, 2], dilations = [1, 1], group = 1> (padded, filters, bias)
        pooled = MaxPool <kernel_shape = [2, 2], pads = [0, 1, 0, 1]> (sums)
        resized = Resize <mode = "linear"> (pooled, "", scales)
        turned = Transpose <perm = [0, 2, 3, 1]> (resized)
        row = Reshape (turned, flat)
        part = Slice (row, one, nine, one, two)
        shares = local.share <along = 1> (part)
        top, best = TopK (shares, two)
        picked = Gather <axis = 1> (shares, at)
        chosen = If (choice) <
            then_branch = first () => (float[1, 2] a) { a = Add (picked, top) },
            else_branch = second () => (float[1, 2] b) { b = Clip (picked) }
        >
        y = Loop (turns, "", chosen) <
            body = turn (int64 i, bool go, float[1, 2] s) => (bool again, float[1, 2] t) {
                again = Identity (go)
                t = Mul (s, bias)
            }
        >
    }

    <domain: "local", opset_import: ["": 18]>
    share <along> (v) => (w) { w = Softmax <axis: int = @along> (v) }
""")
# Only what is this small is run: a mutant may well be a sound model that takes an hour.
MAX_BYTES, MAX_FLOPS = 10**7, 10**8


def survivors(models, **options):
    """The programs of those that are not refused."""
    programs = []
    for number, model in enumerate(models):
        try:
            program = compiler.plan(model, **options)
        except onnc_wasm.Error:
            continue
        except Exception as error:
            error.add_note(f"on mutant {number}")
            raise
        flops = sum(call.flops for _, call in program.calls if isinstance(call.flops, int))
        if program.memory_bytes < MAX_BYTES and flops < MAX_FLOPS:
            programs.append(program)
    return programs


def assert_some_work(programs, count):
    """Each has C, and `count` with different C compile, and end with results or a fault."""
    distinct = {emit(program, "model").code: program for program in programs}
    assert len(distinct) >= count
    for program in random.Random(0).sample(list(distinct.values()), count):
        with compiler.instantiate(program) as model:
            try:
                results = model.run(seeded_inputs(model.manifest, {}, seed=0, run=0))
            except onnc_wasm.Error as error:
                assert str(error).startswith(tuple(abi.MESSAGES.values()))
            else:
                assert list(results) == [port.name for port in model.manifest.outputs]


def test_the_sound_model_runs():
    assert_some_work(survivors([MODEL]), 1)


def test_damaged_bytes(tmp_path):
    def files():
        for content in mutations(MODEL.SerializeToString(), 600):
            (tmp_path / "model.onnx").write_bytes(content)
            yield tmp_path / "model.onnx"

    assert_some_work(survivors(files()), 2)


def test_a_damaged_graph():
    assert_some_work(survivors(mutant(MODEL, seed) for seed in range(150)), 2)


@pytest.mark.parametrize("graph", range(2))
def test_damaged_random_graphs(graph):
    case = random_model([graph])
    mutants = (mutant(case.model, seed) for seed in range(30))
    assert_some_work(survivors(mutants, dims=case.dims), 1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda g, x: g.Affine(x, alpha="two"), "'alpha' must be float"),
        (lambda g, x: g.ImageScaler(x, bias=["a"]), "'bias' must be Sequence[float]"),
        (lambda g, x: g.QGemm(None, x, domain="com.microsoft"), "input 'a' is missing"),
        (lambda g, x: g.ScatterElements(x, None, x), "input 'indices' is missing"),
        (lambda g, x: g.LRN(x, size=10**9), "at most 255"),
        (
            lambda g, _: g.ConvTranspose(g.input(1, 2, 5), g.normal(2, 3, 4), g.normal(4, 3)),
            "the shape [4, 3] does not broadcast to [3]",
        ),
    ],
)
def test_what_mutants_have_found(make, cause):
    g = Graph(opset=7)
    with refused(cause):
        compiler.plan(g.model(make(g, g.input(1, 2, 3, 4))))


@pytest.mark.slow
def test_a_subgraph_that_its_operators_definition_cannot_follow():
    model = copy.deepcopy(node_tests.cases()["test_flexattention_causal_mask"].model)
    score_mod = model.graph.node[0].attribute[0].g
    score_mod.node[4].input[0] = score_mod.node[5].output[0]  # ONNX's inliner needs them in order.
    with refused("k_range', which nothing produces"):
        compiler.plan(model)


def test_inspect_reports_on_whatever_can_be_read():
    pages = 0
    for seed in range(40):
        try:
            report = inspection.inspect(mutant(MODEL, seed))
        except onnc_wasm.Error:
            continue
        assert bool(report.problems) == (report.plan is None)
        assert all(render(report) for render in (inspection.as_text, inspection.as_json))
        pages += "</html>" in inspection.as_html(report)
    assert pages > 20


@pytest.mark.slow
def test_every_operator_damaged():
    by_operator = collections.defaultdict(list)
    for name, case in node_tests.cases().items():
        if "expanded" not in name:
            model = with_settings_fixed(case.model, case.data_sets[0][0])
            by_operator[model.graph.node[0].op_type].append(model)
    mutants = (
        mutant(models[seed % len(models)], seed + 20 * number)
        for number, models in enumerate(by_operator.values())
        for seed in range(20)
    )
    assert_some_work(survivors(mutants), 20)
