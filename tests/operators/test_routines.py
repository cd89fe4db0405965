"""The operators that have C routines of their own, on other targets and on several threads."""

import numpy as np
import pytest

import onnc_wasm
from tests.support import graphs
from tests.support.cases import Cases, floats, ints


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "threads"), [({"target": "native"}, 1), ({"threads": True}, 3)]
)
def test_routines_agree_with_onnxruntime(options, threads, tmp_path):
    g = Cases(17)
    image, boxes = g.input(2, 3, 8, 9), floats([0, 1, 5, 6], [2, 2, 8, 4], [-1, 0, 3, 9])
    rois = np.column_stack([floats(1, 0, 1), boxes])
    model = g.model(
        g.DFT(g.input(5, 12, 2)),
        g.Det(g.input(7, 3, 3)),
        g.RoiAlign(image, boxes, ints(1, 0, 1), output_height=2, output_width=2),
        g.MaxRoiPool(image, rois, pooled_shape=[2, 2]),
    )
    onnc_wasm.build(model, tmp_path, **options)
    with onnc_wasm.load(tmp_path, threads) as compiled:
        graphs.assert_close(compiled.run(g.feeds).values(), graphs.reference(model, g.feeds))
