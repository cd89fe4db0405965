"""Each of onnx's node tests passes or is refused, just as node_tests.txt says."""

import pytest

from tests.conformance import node_tests, operators_page

LISTED = node_tests.listed()
UPDATE = "python -m tests.conformance.node_tests PATTERN --update"


@pytest.mark.slow
@pytest.mark.parametrize("name", LISTED)
def test_outcome(name):
    found = node_tests.outcome(node_tests.cases()[name])
    assert node_tests.kind(found) == node_tests.kind(LISTED[name]), (found, UPDATE)


@pytest.mark.slow
def test_the_list_is_whole_and_the_page_follows_it():
    assert set(LISTED) == set(node_tests.cases())
    assert operators_page.PAGE.read_text() == operators_page.render(), UPDATE
