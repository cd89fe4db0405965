"""Runs onnx's node tests through the backend, and keeps the list of what is refused.

python -m tests.conformance.node_tests [PATTERN]            show what differs from the list
python -m tests.conformance.node_tests [PATTERN] --update   rewrite the list and docs/operators.md
"""

import argparse
import functools
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import onnc_wasm
from tests.support import graphs, threefry

LIST = Path(__file__).with_name("node_tests.txt")
PASSES, REFUSED, FLAWED = "passes", "refused", "flawed"


def _inverse_dft(model, x, *_):
    """it expects numpy's float32 rounding error of 2e-7 where the true result is 0"""
    return [np.fft.ifft(x @ [1, 1j], axis=1)[..., None].view(np.float64).astype(np.float32)]


def _as_written(model, x):
    """it expects digits that its own graph rounds away, in onnx.reference and onnxruntime too"""
    return graphs.reference(model, {model.graph.input[0].name: x})


def _drawn(model, x, ratio=None, *_):
    """it expects the draws of numpy's generator, which the standard does not prescribe"""
    nodes = {node.op_type: node for node in model.graph.node}
    node = nodes.get("RandomUniformLike", model.graph.node[0])
    given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    own_seed = int(np.float32(given.get("seed", 0)).view(np.uint32))
    uniform = threefry.uniforms(x.size, 0, [0, 0, own_seed, "seed" in given]).reshape(x.shape)
    if node.op_type == "Dropout":
        return [x * (uniform >= ratio) / (1 - ratio), uniform >= ratio][: len(node.output)]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.output[0].type.tensor_type.elem_type)
    # ONNX's expansion of Bernoulli compares the other way round than its text.
    return [(uniform > x if "Greater" in nodes else uniform < x).astype(dtype)]


# Tests whose expected values are at fault. They count as not passed, and must still meet their
# own tolerance against what these functions give.
CORRECTIONS = {
    r"test_dft_inverse(_opset19)?": _inverse_dft,
    r"test_logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?": _as_written,
    r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": _drawn,
}


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):  # onnx overflows on purpose as it builds them.
        return {case.name: case for case in load_model_tests(kind="node")}


def listed():
    """Each test's outcome: a kind, and after a colon the reason."""
    return dict(line.split(" ", 1) for line in LIST.read_text().splitlines())


def outcome(case):
    """A wrong answer raises AssertionError."""
    try:
        prepared = onnc_wasm.backend.prepare(case.model, seed=0)
        results = [prepared.run(_arrays(inputs)) for inputs, _ in case.data_sets]
    except onnc_wasm.Error as error:
        return f"{REFUSED}: " + " ".join(str(error).split())
    correct = next((f for name, f in CORRECTIONS.items() if re.fullmatch(name, case.name)), None)
    for actual, (inputs, outputs) in zip(results, case.data_sets, strict=True):
        expected = correct(case.model, *inputs) if correct else _arrays(outputs)
        Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)
    return f"{FLAWED}: {correct.__doc__}" if correct else PASSES


def kind(outcome):
    return outcome.partition(":")[0]


def _arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def main():
    from tests.conformance import operators_page

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--update", action="store_true")
    arguments = parser.parse_args()
    outcomes, failures = {name: text for name, text in listed().items() if name in cases()}, 0
    for name in filter(re.compile(arguments.pattern).search, cases()):
        try:
            found = outcome(cases()[name])
        except Exception as error:
            failures += 1
            print(name, "FAILS:", type(error).__name__, *str(error).split()[:70], flush=True)
            continue
        if found != outcomes.get(name, PASSES):
            print(name, found, flush=True)
        outcomes[name] = found
    if arguments.update:
        LIST.write_text("".join(f"{name} {text}\n" for name, text in sorted(outcomes.items())))
        operators_page.PAGE.write_text(operators_page.render())
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
