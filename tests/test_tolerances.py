"""The comparison that most tests rest on notices a wrong value that is small."""

import numpy as np
import pytest

from tests.support.graphs import assert_close


@pytest.mark.parametrize("wrong", [0, 1.01e-7, -1e-7])
def test_a_wrong_small_value_fails_beside_large_ones(wrong):
    right = np.float32([1e3, 1, 1e-3, 1e-7, 1e-7])
    assert_close([right * np.float32(1 + 1e-6)], [right])
    with pytest.raises(AssertionError):
        assert_close([np.float32([*right[:-1], wrong])], [right])
