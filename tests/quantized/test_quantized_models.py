"""Real quantised models, and the real ResNet-18 through the quantiser."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

import models
import onnc_wasm
from models.quantised import noise, photo_crops
from models.resnet import IMAGENET_DEVIATION, IMAGENET_MEAN
from onnc_wasm import compiler
from onnc_wasm.formats.array_files import write_tensor_file
from tests.support import node
from tests.support.commands import succeed
from tests.support.integers import onnxruntime_session
from tests.support.shared import shared

SENTENCES = [
    "The quick brown fox jumps over the lazy dog .",
    "A compiler turns a program into instructions that a machine can run .",
    "She said that the train to London would leave at nine , but it was late again .",
    "Water is scarce high in the mountains .",
    "Thank you",
    "This is an example sentence",
    "The cat sits outside",
    "A man is playing guitar",
    "The new movie is so great",
    "How do I reset my password ?",
    "Paris is the capital of France",
    "I love pasta and pizza , but not every day .",
]


def fetched(name):
    try:
        return models.path(name)
    except onnc_wasm.Error as error:
        if not str(error).startswith("cannot download"):
            raise
        pytest.skip(str(error))


def output_step(path):
    graph = onnx.load(path).graph
    last = next(each for each in graph.node if graph.output[0].name in each.output)
    scale = next(tensor for tensor in graph.initializer if tensor.name == last.input[1])
    return onnx.numpy_helper.to_array(scale).item()


def assert_within_steps(path, samples, steps, folder, exact=True):
    """Of onnxruntime. And Node gives just what wasmtime gives."""
    onnc_wasm.build(path, folder)
    session, step = onnxruntime_session(path, exact=exact), output_step(path)
    jobs = [(folder, {session.get_inputs()[0].name: sample}) for sample in samples]
    with onnc_wasm.load(folder) as model:
        for (_, feeds), in_node in zip(jobs, node.run_each(jobs), strict=True):
            ours, theirs = next(iter(model.run(feeds).values())), session.run(None, feeds)[0]
            assert np.abs(ours - theirs).max() <= (steps + 0.01) * step
            np.testing.assert_array_equal(next(iter(in_node.values())), ours)


def spectrograms(path, count):
    (port,) = compiler.plan(path).graph.inputs.values()
    return np.random.default_rng(0).normal(0, 1.5, (count, *port.shape)).astype(np.float32)


@pytest.mark.parametrize("name", ["kws-int8-qdq", "kws-int8-qoperator"])
def test_keyword_spotters(name, tmp_path):
    path = shared("models", name, "model.onnx")
    # Its signed operands never saturate, and the setting that would rule that out fails on them.
    assert_within_steps(path, spectrograms(path, 20), 3, tmp_path, exact=False)


@pytest.mark.parametrize("mode", ["native", "ssvm", "wasm"])
def test_onncs_workflow_runs_a_quantised_model(mode, tmp_path):
    path = shared("models", "kws-int8-qdq", "model.onnx")
    (sample,), tensor, result = spectrograms(path, 1), tmp_path / "in.tensor", tmp_path / "out.bin"
    write_tensor_file(tensor, [sample])
    succeed("onnc", "build", mode, path, tmp_path / "built")
    succeed("onnc", "run", mode, tmp_path / "built", "model", tensor, result)
    session = onnxruntime_session(path, exact=False)
    (expected,) = session.run(None, {session.get_inputs()[0].name: sample})
    np.testing.assert_allclose(np.fromfile(result, "<f4"), expected[0], atol=3.01 / 255)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "samples"), [("resnet18-int8", photo_crops), ("squeezenet-int8", noise)]
)
def test_networks_that_onnxruntime_quantised(name, samples, tmp_path):
    assert_within_steps(fetched(name), list(samples())[:6], 3, tmp_path)


@pytest.mark.slow
def test_minilm_on_sentences(tmp_path):
    path = fetched("minilm-int8")
    vocabulary = json.loads(fetched("minilm-tokenizer").read_bytes())["model"]["vocab"]
    onnc_wasm.build(path, tmp_path, dims={"batch_size": 1, "sequence_length": (1, 64)})
    session, cosines = onnxruntime_session(path), []
    with onnc_wasm.load(tmp_path) as model:
        for sentence in SENTENCES:
            words = ["[CLS]", *sentence.lower().split(), "[SEP]"]
            ids = np.array([[vocabulary[word] for word in words]])
            feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            (states,) = model.run(feeds).values()
            ours, theirs = states.mean((0, 1)), session.run(None, feeds)[0].mean((0, 1))
            cosines.append(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs))
    # Now and then a float's last bit moves a value by a step, and the later layers magnify that.
    # On the third sentence, onnxruntime's own levels of optimisation agree only to 0.997.
    assert np.mean(cosines) >= 0.999 and min(cosines) >= 0.99
    np.testing.assert_array_equal(next(iter(node.run(tmp_path, feeds).values())), states)


def crops(count, seed):
    """Squares from half to all of each photo's shorter side."""
    random = np.random.default_rng(seed)
    photos = [Image.open(path).convert("RGB") for path in sorted(shared("photos").glob("*.jpg"))]
    for index in range(count):
        photo = photos[index % len(photos)]
        side = int(min(photo.size) * random.uniform(0.5, 1))
        left, top = (random.integers(extent - side + 1) for extent in photo.size)
        yield photo.crop((left, top, left + side, top + side)).resize((224, 224))


@pytest.mark.slow
def test_quantised_resnet_is_a_quarter_of_the_size_and_keeps_its_answers(tmp_path):
    path, result = fetched("resnet18"), tmp_path / "int8.onnx"
    (tmp_path / "seen").mkdir()
    for index, crop in enumerate(crops(24, seed=0)):
        crop.save(tmp_path / "seen" / f"{index}.png")
    flags = ("--calibrate", tmp_path / "seen", "--imagenet", "--resize")
    succeed("quantize", path, "-o", result, *flags)
    small, plain = (onnc_wasm.build(each, tmp_path / each.stem) for each in (result, path))
    assert small.files["int8.weight"] <= 0.27 * plain.files["resnet18.weight"]
    assert result.stat().st_size <= 0.27 * path.stat().st_size

    reference, quantised, same = onnxruntime_session(path), onnxruntime_session(result), 0
    errors = []
    with onnc_wasm.load(small.folder) as model:
        for crop in crops(100, seed=1):
            image = (np.asarray(crop) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
            feeds = {"image": image.transpose(2, 0, 1)[None].astype(np.float32, order="C")}
            scores = model.run(feeds)["logits"]
            same += scores.argmax() == reference.run(None, feeds)[0].argmax()
            errors.append(np.abs(scores - quantised.run(None, feeds)[0]).max())
    assert same >= 90
    # One tie that falls the other way moves scores by up to 0.4, in onnxruntime against itself too.
    assert np.quantile(errors, 0.9) < 0.2 and max(errors) < 0.6
