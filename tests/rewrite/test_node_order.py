"""The order in which a file lists its nodes changes nothing."""

import graphlib
import random
from collections import Counter

import numpy as np
import onnx
import pytest

from onnc_wasm import compiler, rewrite
from onnc_wasm.lower.options import Options
from onnc_wasm.lower.translate import translate
from onnc_wasm.reader import Bindings, read
from tests.support.graphs import Graph
from tests.support.random_graphs import random_model


def shuffled(items, sources, rng):
    """Any order in which each item comes after its `sources`."""
    sorter, ready, order = graphlib.TopologicalSorter(sources), [], []
    sorter.prepare()
    while sorter.is_active():
        ready += sorter.get_ready()
        order.append(ready.pop(rng.randrange(len(ready))))
        sorter.done(order[-1])
    return [items[index] for index in order]


def shuffle_nodes(graph, rng):
    """Returns the names that the graph reads."""
    needs = [
        {*node.input}.union(*(shuffle_nodes(a.g, rng) for a in node.attribute if a.HasField("g")))
        for node in graph.node
    ]
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    sources = {i: sorted(producers[n] for n in ns & producers.keys()) for i, ns in enumerate(needs)}
    graph.CopyFrom(
        onnx.helper.make_graph(
            shuffled(graph.node, sources, rng), "g", graph.input, graph.output, graph.initializer
        )
    )
    return set().union(*needs)


def calls(model, **options):
    return [(call.label, step.origins) for step, call in compiler.plan(model, **options).calls]


@pytest.mark.parametrize("seed", range(12))
def test_shuffled_nodes_give_the_same_kernel_calls(seed):
    case = random_model(range(3 * seed, 3 * seed + 3))
    nodes, expected = list(map(str, case.model.graph.node)), calls(case.model, dims=case.dims)
    shuffle_nodes(case.model.graph, random.Random(seed))
    assert list(map(str, case.model.graph.node)) != nodes
    assert calls(case.model, dims=case.dims) == expected


def encoder(g):
    x, mask = g.input(2, 20, 64), g.Mul(g.input(2, 1, 1, 20), np.float32(-3))
    for _ in range(2):
        query, key, value = (
            g.Transpose(g.Reshape(g.MatMul(x, g.normal(64, 64)), [0, 0, 4, 16]), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        mixed = g.MatMul(g.Softmax(g.Add(g.MatMul(query, key), mask)), value)
        joined = g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 64])
        x = g.LayerNormalization(g.Add(x, g.MatMul(joined, g.normal(64, 64))), *g.normal(2, 64))
    return x


@pytest.mark.parametrize("seed", range(6))
def test_patterns_do_not_lean_on_the_order_of_steps_either(seed):
    g = Graph()
    graph = translate(read(g.model(encoder(g), encoder(g)), Bindings()), Options())
    rewrite.clean_up(graph)
    writes = [{view.buffer for view in step.primitive.writes} for step in graph.steps]
    sources = {
        index: [i for i in range(index) if any(v.buffer in writes[i] for v in step.primitive.reads)]
        for index, step in enumerate(graph.steps)
    }
    graph.steps[:] = shuffled(graph.steps, sources, random.Random(seed))
    rewrite.optimize(graph)
    primitives = [step.primitive for step in graph.steps]
    kinds = Counter(getattr(each, "name", type(each).__name__) for each in primitives)
    assert kinds == {"Map": 2, "MatMul": 16, "Attention": 4, "normalization": 4}
    written = {view.buffer for view in graph.inputs.values()}
    for primitive in primitives:
        own = {view.buffer for part in getattr(primitive, "body", ()) for view in part.writes}
        assert {v.buffer for v in primitive.reads if v.buffer.data is None} <= written | own
        written |= {view.buffer for view in primitive.writes}
