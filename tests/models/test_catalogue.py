"""The models themselves, judged by onnxruntime alone."""

import numpy as np
import onnx
import onnxruntime
import pytest

import models
from models import digits, hub, seeding, zoo
from models.digits import train
from tests.support.editing import noise, run
from tests.support.refusals import refused


def seeded(name):
    return seeding.fill(zoo.architecture(name), name)


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", "inception-v1"])
def test_seeded_activations_stay_well_scaled_at_every_depth(name):
    model = seeded(name)
    graph = model.graph
    inner = [node.output[0] for node in graph.node if node.op_type == "Relu"]
    graph.output.extend(onnx.ValueInfoProto(name=value) for value in inner)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for values in session.run([*inner, "logits"], {graph.input[0].name: noise(1, 3, 224, 224)}):
        assert 0.2 < np.sqrt(np.mean(values**2)) < 200
        assert np.abs(values[values != 0]).min() > 1e-20


@pytest.mark.parametrize("operator", ["Conv", "LRN"])
def test_a_small_mistake_in_the_first_layers_reaches_the_logits(operator):
    model = seeded("inception-v1")
    feeds = {"data_0": noise(1, 3, 224, 224)}
    right = run(model, **feeds)["logits"]
    node = next(node for node in model.graph.node if node.op_type == operator)
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if operator == "Conv":
        attributes["pads"].ints[:] = [2, 3, 4, 3]
    else:
        attributes["size"].i = 3
    assert np.abs(run(model, **feeds)["logits"] - right).max() > 1e-3 * np.abs(right).max()


def test_the_same_seed_gives_the_same_file():
    assert seeded("squeezenet") == seeded("squeezenet")


def test_the_relatives_differ_where_they_should():
    def opening(model):
        return [node.op_type for node in model.graph.node[:4]]

    assert opening(zoo.architecture("alexnet")) == ["Conv", "Relu", "LRN", "MaxPool"]
    assert opening(zoo.caffenet()) == ["Conv", "Relu", "MaxPool", "LRN"]
    assert zoo.rcnn_ilsvrc13().graph.node[-1].op_type == "Gemm"
    inferred = onnx.shape_inference.infer_shapes(zoo.googlenet()).graph.value_info
    shapes = [port.type.tensor_type.shape.dim for port in inferred]
    assert {shape[2].dim_value for shape in shapes if len(shape) == 4} >= {112, 56, 28, 14, 7, 1}


def test_an_unknown_name_lists_the_choices():
    with refused("'resnet19'", "resnet18"):
        models.path("resnet19")


def test_a_download_with_other_content_is_refused(monkeypatch):
    monkeypatch.setattr("onnc_wasm.support.download._fetch", lambda *_: b"something else")
    with refused("wrong SHA-256"):
        hub.MINILM.read()


def test_the_committed_digit_reader_reads_digits_that_it_has_not_seen():
    session = onnxruntime.InferenceSession(digits.MODEL)
    _, held_out = train.load_data()
    guesses = [session.run(None, {"image": image[None]})[0].argmax() for image in held_out.images]
    assert np.mean(guesses == held_out.labels) > 0.97
    assert session.run(None, {"image": np.load(digits.SAMPLE)})[0].argmax() == 7


def test_the_training_script_follows_the_slope_and_exports_what_it_trained():
    training, _ = train.load_data()
    weights = train.train(training, epochs=1)
    batch = train.Digits(noise(4, 1, 8, 8), np.arange(4))

    def loss(weights):
        return -np.log(train.forward(weights, batch.images).probabilities.diagonal()).mean()

    for field, slope in train.gradients(weights, batch)._asdict().items():
        step = 1e-7 * noise(*slope.shape).astype(float)
        moved = weights._replace(**{field: getattr(weights, field) + step})
        assert loss(moved) - loss(weights) == pytest.approx((slope * step).sum(), rel=1e-3)

    image = training.images[:1]
    exported = run(train.export(weights), image=image)["probabilities"]
    np.testing.assert_allclose(exported, train.forward(weights, image).probabilities, atol=1e-5)
