"""The buffer plan: nothing overlaps, and little is wasted."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from onnc_wasm import compiler
from onnc_wasm.plan.placement import Slot, peak, place
from tests.support.graphs import Graph, assert_close, reference

slots = st.builds(
    lambda size, first, length: Slot(64 * size, first, first + length),
    st.integers(0, 50),
    st.integers(0, 20),
    st.integers(0, 8),
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(slots, max_size=30))
def test_slots_alive_together_never_overlap(slots):
    total = place(slots)
    for a, b in itertools.combinations(slots, 2):
        if a.first <= b.last and b.first <= a.last:
            assert max(a.offset, b.offset) >= min(a.offset + a.size, b.offset + b.size)
    alive = [sum(s.size for s in slots if s.first <= now <= s.last) for now in range(30)]
    assert max(alive) == peak(slots) <= total <= sum(slot.size for slot in slots)


def test_a_chain_that_largest_first_packs_badly_wastes_nothing():
    slots = [Slot(64 * size, now, now + 1) for now, size in enumerate([4, 3, 3, 4])]
    assert place(slots) == peak(slots) == 64 * 7


def test_a_long_chain_needs_two_buffers_beside_its_input():
    g = Graph()
    y = g.input(16, 64)
    for _ in range(20):
        y = g.Relu(g.MatMul(y, g.normal(64, 64, scale=0.2)))
    g.check(y)
    assert compiler.plan(g.model(y)).arena_bytes == 3 * 16 * 64 * 4


def test_elementwise_steps_work_in_place():
    g = Graph()
    y = g.input(4096)
    for _ in range(6):
        y = g.Tanh(y)
    g.check(y, optimize=False)
    assert compiler.plan(g.model(y), optimize=False).arena_bytes == 2 * 4096 * 4


def test_shared_weights_are_stored_once():
    g = Graph()
    weights, y = g.Identity(g.normal(64, 64)), g.input(3, 64)
    for _ in range(4):
        y = g.Tanh(g.MatMul(y, weights))
    assert compiler.plan(g.model(y)).weight_bytes == 64 + 64 * 64 * 4


def test_winograd_grows_memory_but_not_the_download_and_reuses_the_plain_filters_room():
    g = Graph()
    y = g.input(1, 64, 16, 16)
    for _ in range(9):
        y = g.Conv(y, g.normal(64, 64, 3, 3, scale=1 / 24), pads=[1] * 4)
    model = g.model(y)
    direct, fast = compiler.plan(model, winograd=False), compiler.plan(model)
    expanded = sum(buffer.capacity for buffer in fast.expanded)
    assert not direct.expanded
    assert fast.weight_bytes == direct.weight_bytes < expanded
    assert fast.memory_bytes < fast.weight_bytes + expanded
    with compiler.instantiate(fast) as compiled:
        for _ in range(2):
            assert_close(compiled.run(g.feeds).values(), reference(model, g.feeds), 1e-4)


def test_inputs_survive_a_run_and_outputs_are_apart():
    g = Graph()
    x = g.input(100)
    y = g.Relu(x)
    program = compiler.plan(g.model(y, g.Identity(y), g.Identity(x)))
    ports = [*program.graph.inputs.values(), *program.graph.outputs.values()]
    offsets = sorted(program.arena[view.buffer].offset for view in ports)
    assert np.diff(offsets).min() >= 400
