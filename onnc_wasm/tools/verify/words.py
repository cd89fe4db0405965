"""Seeded strings that suit a model: an encoder may refuse all but its own column's categories."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from onnc_wasm.formats.arrays import Array, is_text
from onnc_wasm.tools.edit import graphs
from onnc_wasm.tools.verify.reference import Reference


def with_accepted_words(
    reference: Reference, inputs: Mapping[str, Array], seeded: Collection[str], seed: int
) -> dict[str, Array]:
    """Gives each seeded string that reaches such an encoder one of its categories.

    onnxruntime tells which do, when each string is made the name of its own place.
    """
    texts = [name for name in seeded if is_text(inputs[name].dtype)]
    strict = [
        (graphs.name_of(node.inputs[0]), node.attributes.get_strings("cats_strings"))
        for node in (reference.model.graph if texts else ())
        if node.op_type == "OneHotEncoder" and not node.attributes.get_int("zeros", 1)
    ]
    strict = [(name, categories) for name, categories in strict if categories]
    if not strict:
        return dict(inputs)
    markers = {
        name: np.array([f"{place} of {name}" for place in range(inputs[name].size)], object)
        for name in texts
    }
    marked = {name: markers[name].reshape(inputs[name].shape) for name in texts}
    arrived = reference.values({**inputs, **marked}, list(dict(strict)))
    demands: dict[str, list[set[str]]] = defaultdict(list)
    for name, categories in strict:
        for marker in arrived[name].flat:
            demands[marker].append(set(categories or ()))

    rng, result = np.random.default_rng(seed % 2**64), dict(inputs)
    for name in texts:
        result[name] = inputs[name].copy()
        for place, marker in enumerate(markers[name]):
            if marker in demands and (accepted := sorted(set.intersection(*demands[marker]))):
                result[name].flat[place] = accepted[rng.integers(len(accepted))]
    return result
