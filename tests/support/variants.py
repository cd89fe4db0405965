"""Runs one program as each of the modules that a build holds."""

import numpy as np

from onnc_wasm import compiler, host, targets
from onnc_wasm.artifact.variants import VARIANTS
from onnc_wasm.codegen.emit import emit
from tests.support import sanitized
from tests.support.graphs import assert_close


def run_variant(program, feeds, variant, threads=1):
    if sanitized.is_on():
        with sanitized.instantiate(program, variant, threads) as model:
            return list(model.run(feeds).values())
    source = emit(program, "model")
    module = targets.module(source, variant=variant, threads=threads > 1)
    with host.from_bytes(module, source.weights, threads) as model:
        with np.errstate(invalid="ignore"):
            model.run({name: value + 1 for name, value in feeds.items()})  # Soils memory.
        return list(model.run(feeds).values())


def check_every_variant(graph, cases, tolerance=1e-5, **options):
    """`cases` maps outputs to their right values. Returns the labels of the kernel calls."""
    program = compiler.plan(graph.model(*cases), **options)
    expected = [np.asarray(value, np.float32) for value in cases.values()]
    alone = {variant: run_variant(program, graph.feeds, variant) for variant in VARIANTS}
    for actual in alone.values():
        assert_close(actual, expected, tolerance)
    threaded = run_variant(program, graph.feeds, "relaxed", threads=3)
    assert_close(threaded, alone["relaxed"], tolerance=0)
    return [call.label for _, call in program.calls]
