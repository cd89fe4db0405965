"""What only the data can get wrong is an error in every host, and the next call works."""

import subprocess

import numpy as np
import pytest

import onnc_wasm
from onnc_wasm import compiler
from onnc_wasm.targets.toolchain import tools
from tests.support import node
from tests.support.cases import ints
from tests.support.graphs import Graph
from tests.support.refusals import refused

TABLE = ints(10, 20, 30)
INDEX, DIVISION = "an index is out of range", "integer division by zero"
# For each run: the index, the divisor, and the result or the message.
RUNS = [
    (1, 2, 10),
    (3, 2, INDEX),
    (-3, 5, 2),
    (-4, 2, INDEX),
    (2**32, 2, INDEX),
    (2, 0, DIVISION),
    (2, -1, -30),
]


def lookup():
    g = Graph()
    index, divisor = g.input(value=ints(0)), g.input(value=ints(1))
    return g.model(g.Div(g.Gather(TABLE, index), divisor))


def test_in_javascript(tmp_path):
    onnc_wasm.build(lookup(), tmp_path)
    script = """
        const model = await (await import(loader)).load();
        const one = (value) => BigInt64Array.of(BigInt(value));
        return runs.map(([index, divisor]) => {
          try {
            const [result] = Object.values(model.run({ v0: one(index), v1: one(divisor) }));
            return Number(result.data[0]);
          } catch (error) {
            return error.message;
          }
        });
    """
    results = node.evaluate(script, loader=node.loader_of(tmp_path).as_uri(), runs=RUNS)
    for result, (_, _, expected) in zip(results, RUNS, strict=True):
        assert expected in result if isinstance(expected, str) else result == expected


def test_in_c(tmp_path):
    onnc_wasm.build(lookup(), tmp_path, target="native")
    code = """
        #include <stdio.h>
        #include "model.h"

        int main(void) {
          if (model_model_load("model.weight")) return 1;
          for (long long index, divisor; scanf("%lld %lld", &index, &divisor) == 2;) {
            *(int64_t *)model_model_input(0) = index;
            *(int64_t *)model_model_input(1) = divisor;
            int32_t status = model_model_run();
            if (status) puts(model_model_message(status));
            else printf("%lld\\n", (long long)*(int64_t *)model_model_output(0));
          }
        }
    """
    cc = tools.native_compiler()
    main = cc.compile(code, [], {"model.h": (tmp_path / "model.h").read_bytes()})
    files = {"main.o": main, "model.a": (tmp_path / "libmodel.a").read_bytes()}
    program = tmp_path / "program"
    program.write_bytes(cc.make([*files, "-lm", "-o", "output"], files))
    program.chmod(0o755)
    text = "".join(f"{index} {divisor}\n" for index, divisor, _ in RUNS)
    done = subprocess.run([program], input=text, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [str(expected) for _, _, expected in RUNS]


@pytest.mark.usefixtures("sanitizing")
def test_in_python():
    with compiler.instantiate(compiler.plan(lookup())) as model:
        for at, by, expected in RUNS:
            if isinstance(expected, str):
                with refused(expected):
                    model.run({"v0": [at], "v1": [by]})
            else:
                (result,) = model.run({"v0": [at], "v1": [by]}).values()
                assert result.tolist() == [expected]


@pytest.mark.usefixtures("sanitizing")
def test_every_operator_that_takes_an_index_or_divides():
    g = Graph()
    data, flat, nested = g.input(3), ints(1), ints(1)[None]
    uses = [
        (flat, 3, INDEX, lambda at: g.GatherElements(data, at)),
        (flat.astype(np.int32), -4, INDEX, lambda at: g.Gather(data, at)),
        (nested, 2**62, INDEX, lambda at: g.GatherND(data, at)),
        (flat, -(2**63), INDEX, lambda at: g.ScatterElements(data, at, g.normal(1))),
        (nested, 3, INDEX, lambda at: g.ScatterND(data, at, g.normal(1))),
        (flat, 0, DIVISION, lambda by: g.Mod(TABLE, by)),
        (flat, 0, DIVISION, lambda by: g.Mod(TABLE, by, fmod=1)),
        (flat.astype(np.uint8), 0, DIVISION, lambda by: g.Div(TABLE.astype(np.uint8), by)),
    ]
    names = [g.input(value=good) for good, *_ in uses]
    with g.compile(*(use[-1](name) for name, use in zip(names, uses, strict=True))) as model:
        before = model.run(g.feeds)
        for name, (good, bad, message, _) in zip(names, uses, strict=True):
            with refused(message):
                model.run(g.feeds | {name: np.full_like(good, bad)})
        np.testing.assert_equal(model.run(g.feeds), before)
