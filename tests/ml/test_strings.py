"""Inputs of strings: what a model can do with them, and how each host takes them."""

import numpy as np
import onnx
import pytest

import onnc_wasm
from tests.support import node
from tests.support.commands import fail, succeed
from tests.support.graphs import Graph
from tests.support.refusals import refused

ML = {"domain": "ai.onnx.ml"}
WORDS = np.array(["ash", "élan", "", "Ash", 'say "oak"', "木", "__proto__", "never seen"], object)

COLOURS = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
    colours (string[n, 2] x) => (code, same) {
        code = ai.onnx.ml.LabelEncoder <keys_strings = ["red", "grün", "nan"],
                                        values_floats = [1.0, 2.0, 3.0], default_float = 9.0> (x)
        same = Identity (x)
    }
""")
ROWS = [["grün", "木"], ["red", "Red"], ["木", ""]]
CODES = [[2, 9], [1, 9], [9, 9]]


def graph(version=4):
    g = Graph(21)
    g.opsets["ai.onnx.ml"] = version
    return g, g.input(value=WORDS.reshape(4, 2), declared=["n", 2])


def check(g, x, outputs):
    feeds = [{x: g.random.choice(WORDS, (rows, 2))} for rows in (1, 40, 7)]
    g.check_each(outputs, feeds, dims={"n": (1, None)})


def test_lookups_of_one_input_agree_with_onnxruntime():
    g, x = graph()
    column = g.Gather(x, np.int64(1), axis=1)
    renamed = g.LabelEncoder(x, keys_strings=["ash", "木"], values_strings=["tree", "tree"], **ML)
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "mode": "TF"}
    grams |= {"ngram_counts": [0, 2], "ngram_indexes": [2, 0, 1]}
    outputs = [
        g.OneHotEncoder(column, cats_strings=["élan", "ash", "", "élan"], **ML),
        g.OneHotEncoder(renamed, cats_strings=["tree", "ash"], **ML),
        g.LabelEncoder(g.Transpose(x), keys_strings=["木", "Ash"], values_int64s=[4, 2], **ML),
        g.CategoryMapper(x, cats_strings=["__proto__"], cats_int64s=[5], default_int64=7, **ML),
        g.Equal(x, np.array(["ash", "elm"], object)),
        g.TfIdfVectorizer(x, pool_strings=["ash", "", "Ash", "élan"], **grams),
        g.LabelEncoder(WORDS, keys_strings=["木"], values_floats=[0.5], **ML),
        g.Shape(x),
    ]
    check(g, x, outputs)


def test_the_first_label_encoder_counts_its_classes():
    g, x = graph(version=1)
    (places,) = g.run(g.LabelEncoder(x, classes_strings=["木", "ash"], **ML), dims={"n": 4})
    assert places.ravel().tolist() == [1, -1, -1, -1, -1, 0, -1, -1]


def test_unknown_strings_are_compared_and_passed_on():
    g, x = graph()
    left, right = g.Split(x, axis=1, num_outputs=2, outputs=2)
    label = g.LabelEncoder(right, keys_strings=["ash"], values_strings=["tree"], **ML)
    filled = g.Where(g.Equal(x, np.array("", object)), np.array("none", object), x)
    joined = g.Reshape(g.Concat(label, filled, left, axis=1), np.array([-1]))
    hot = g.OneHotEncoder(joined, cats_strings=["none", "tree"], **ML)
    check(g, x, [g.Equal(left, right), filled, joined, hot, x])


def test_an_encoder_may_refuse_an_unknown_string():
    g, x = graph()
    with g.compile(y := g.OneHotEncoder(x, cats_strings=["a", "b"], zeros=0, **ML)) as model:
        with refused("out of range"):
            model.run({x: [["a", "c"]]})
        assert model.run({x: [["b", "a"]]})[y].tolist() == [[[0, 1], [1, 0]]]


def test_a_use_of_the_text_is_refused():
    g, x = graph()
    numbers = g.input(value=np.array([1], np.int32))
    for misuse, phrase in [
        (g.Cast(x, to=onnx.TensorProto.INT32), "(Cast): strings can be"),
        (g.CastLike(numbers, x), "(CastLike): strings can be"),
        (g.Add(x, x), "cannot be string"),
        (g.Concat(x, numbers, axis=0), "string and int32"),
        (g.Unique(x), "(Unique): strings can be"),
        (g.StringConcat(x, x), "StringConcat"),
        (g.Scaler(x, **ML), "Scaler): strings can be"),
        (g.LabelEncoder(x, keys_int64s=[0], values_int64s=[1], **ML), "its keys are int64"),
        (g.OneHotEncoder(x, cats_int64s=[0], **ML), "'cats_strings' is missing"),
    ]:
        with refused(phrase):
            g.plan(misuse)


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return onnc_wasm.build(COLOURS, tmp_path_factory.mktemp("colours"), dims={"n": (1, 9)}).folder


def test_python_takes_strings_in_any_form(colours):
    encoded = np.char.encode(ROWS)
    with onnc_wasm.load(colours) as model:
        assert (model.manifest.format, model.manifest.words) == (2, ("red", "grün", "nan"))
        for x in (ROWS, np.array(ROWS), np.array(ROWS, object), encoded, encoded.tolist()):
            assert [y.tolist() for y in model.run({"x": x}).values()] == [CODES, ROWS]
        assert model.run({"x": np.array([[np.nan, None]], object)})["code"].tolist() == [[3, 9]]
        for x in (np.zeros((1, 2), np.int32), [["red", 1]], [["red", "red"], ["red"]]):
            with refused("'x' takes strings"):
                model.run({"x": x})


def test_javascript_takes_arrays_of_strings(colours):
    results = node.run(colours, {"x": np.array(ROWS)})
    assert [y.tolist() for y in results.values()] == [CODES, ROWS]
    script = """
        const model = await (await import(loader)).load();
        const attempt = (x) => { try { return [...model.run(x).code.data]; } catch (e) { return e.message; } };
        return [["x", "red"], { x: ["red", 1] }, { x: Int32Array.of(0, 1) }, [["red", "red"]]].map(attempt);
    """  # noqa: E501
    found = node.evaluate(script, loader=node.loader_of(colours).as_uri())
    assert found == [[9, 1], *['input "x" takes a flat array of strings'] * 3]
    assert '"x": Feed<readonly string[]>' in (colours / "model.d.mts").read_text()


def test_the_commands_take_files_of_strings(colours, tmp_path):
    onnx.save(COLOURS, source := tmp_path / "colours.onnx")
    np.save(tmp_path / "text.npy", ROWS)
    np.save(tmp_path / "bytes.npy", np.char.encode(ROWS))
    onnx.save_tensor(onnx.numpy_helper.from_array(np.array(ROWS, object)), tmp_path / "x.pb")
    for file in (tmp_path / name for name in ("text.npy", "bytes.npy", "x.pb")):
        for model in (colours, source):
            succeed("run", model, file, "-o", tmp_path / "y.npz")
            assert [y.tolist() for y in np.load(tmp_path / "y.npz").values()] == [CODES, ROWS]
        assert "agrees" in succeed("verify", source, "--input", file)
    np.save(tmp_path / "numbers.npy", CODES)
    assert "the input takes string" in fail("run", colours, tmp_path / "numbers.npy")
