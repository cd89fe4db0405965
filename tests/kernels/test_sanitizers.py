"""The sanitized runs would notice a kernel that strays, by however little."""

from dataclasses import replace

import pytest

from onnc_wasm import compiler
from tests.support import sanitized
from tests.support.graphs import Graph

pytestmark = pytest.mark.slow


@pytest.fixture
def lanes():
    """These tests start the sanitizers themselves, and so run once."""


@pytest.fixture
def convolution():
    g = Graph()
    model = g.model(g.Conv(g.input(1, 32, 16, 16), g.normal(32, 32, 3, 3), pads=[1, 1, 1, 1]))
    return compiler.plan(model), g.feeds


@pytest.mark.parametrize("kind", ["weights", "expanded", "arena"])
def test_a_buffer_that_is_one_element_short(convolution, kind):
    program, feeds = convolution
    inner = [buffer for buffer in getattr(program, kind) if buffer not in program.graph.ports]
    victim = max(inner, key=lambda buffer: buffer.capacity)
    victim.size -= 1
    victim.data = None if victim.data is None else victim.data[:-1]
    with sanitized.instantiate(program) as model, pytest.raises(AssertionError, match="poison"):
        model.run(feeds)


def test_too_little_scratch(convolution):
    program, feeds = convolution
    for step, call in program.calls:
        step.primitive = replace(call, scratch_bytes=min(call.scratch_bytes, 64))
    with sanitized.instantiate(program) as model, pytest.raises(AssertionError, match="heap-"):
        model.run(feeds)
