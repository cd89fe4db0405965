"""`load({ worker: true })`, in Node."""

import numpy as np
import pytest

import onnc_wasm
from tests.support import handmade, node
from tests.support.graphs import Graph, assert_close
from tests.support.handmade import assert_same, repeater_case, scaler_case
from tests.support.stepping import Attender

PRELUDE = """
    const { load } = await import(loader);
    const failure = (promise) => promise.then(() => "no failure", (error) => error.message);
    // Aborts once the worker has been told to run, and before its answer can have been heard.
    const aborted = async (model, feeds) => {
      const controller = new AbortController();
      const running = failure(model.run(feeds, { signal: controller.signal }));
      for (let i = 0; i < 20; i++) await null;
      controller.abort(new Error("enough"));
      return running;
    };
"""


def evaluate(folder, script, **values):
    return node.evaluate(PRELUDE + script, loader=node.loader_of(folder).as_uri(), **values)


def test_sizes_change_from_run_to_run(scaler, threaded):
    cases = [scaler_case(rows) for rows in (64, 1, 7)]
    jobs = [(folder, inputs) for folder in (scaler, threaded) for inputs, _ in cases]
    results = node.run_each(jobs, worker=True, threads=2)
    for result, (_, expected) in zip(results, cases * 2, strict=True):
        assert_same(result, expected)


def test_runs_wait_their_turn_with_the_inputs_that_they_were_given(scaler):
    script = """
        const model = await load({ worker: true });
        const x = new Float32Array(32).subarray(16), row = Int32Array.of(0);
        const run = (value, options) => model.run({ x: x.fill(value), row }, options);
        const controller = new AbortController();
        const runs = [run(1), run(2)].map(async (running) => [...(await running).y.data]);
        const refusals = [
          run(3, { signal: controller.signal }),
          run(3, { signal: AbortSignal.abort(new Error("too late")) }),
          run(3, { signal: controller }),
          model.run({ x }),
          model.run({ x, row: Int32Array.of(1) }),
          model.truncate(0),
          load({ worker: "yes" }),
          load({ worker: true, maxMemory: 9 }),
          load({ worker: true, weights: new Uint8Array(128) }),
        ].map(failure);
        controller.abort(new Error("not wanted"));
        runs.push([...(await run(4)).y.data]);
        refusals.push(failure(run(5)));
        model.close();
        refusals.push(failure(run(6)), failure(model.reset()));
        await load({ worker: true }); // Never closed, and Node exits all the same.
        return [await Promise.all(runs), await Promise.all(refusals)];
    """
    rows, refusals = evaluate(scaler, script)
    assert rows == [(handmade.scales() * value).tolist() for value in (1, 2, 4)]
    phrases = [
        *("not wanted", "too late", "must be an AbortSignal", '"row" is missing'),
        *("index is out of range", "built without any", "true or false", "the cap is 9"),
        *("not a weight file", *["the model is closed"] * 3),
    ]
    for message, phrase in zip(refusals, phrases, strict=True):
        assert phrase in message


@pytest.mark.slow
@pytest.mark.parametrize("threads", [False, True])
def test_an_endless_run_is_ended_by_its_signal_or_by_close(tmp_path, threads):
    handmade.build(handmade.spinner(), tmp_path, threads=threads)
    script = """
        const model = await load({ worker: true }), results = [];
        for (const x of [7, 8]) {
          results.push(await aborted(model, Uint8Array.of(0)));
          results.push((await model.run(Uint8Array.of(x))).x.data[0]);
        }
        const endless = failure(model.run(Uint8Array.of(0)));
        setTimeout(() => model.close(), 20);
        return [...results, await endless];
    """
    assert evaluate(tmp_path, script) == ["enough", 7, "enough", 8, "the model is closed"]


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_state_is_kept_and_an_aborted_run_leaves_it_as_it_was(tmp_path, threads):
    layer = Attender()
    onnc_wasm.build(layer.model, tmp_path, state=layer.ties, threads=threads > 1)
    reference, steps = layer.by_hand(), [layer.feeds(count) for count in (3, 1, 200, 1)]
    expected = [reference.run(feeds)[layer.y].ravel() for feeds in steps]
    script = """
        const model = await load({ worker: true, threads }), results = [], refusals = [];
        const feeds = (rows) => ({
          [x]: { data: Float32Array.from(rows), shape: [1, 2, rows.length / 16, 8] },
          [pick]: BigInt64Array.of(1n),
        });
        const run = async (rows) => results.push([...(await model.run(feeds(rows)))[y].data]);
        for (const rows of steps) {
          refusals.push(await aborted(model, feeds(steps[2])));
          await run(rows);
        }
        refusals.push(await failure(model.truncate(999)));
        await Promise.all([model.truncate(3), run(steps[1]), model.reset(), run(steps[0])]);
        return [model.threads, results, refusals];
    """
    names = {"x": layer.x, "pick": layer.pick, "y": layer.y}
    rows = [feeds[layer.x].ravel().tolist() for feeds in steps]
    count, results, refusals = evaluate(tmp_path, script, threads=threads, steps=rows, **names)
    assert count == threads and refusals[:4] == ["enough"] * 4 and "holds 205" in refusals[4]
    assert_close(map(np.float32, results), [*expected, expected[1], expected[0]])


@pytest.mark.slow
def test_the_pool_takes_part_and_its_death_is_an_error(meeting):
    script = """
        const model = await load({ worker: true, threads: 2 });
        const { stacks } = await model.run(Uint8Array.of(meet));
        return [[...stacks.data], await failure(model.run(Uint8Array.of(trap)))];
    """
    (caller, worker), message = evaluate(meeting, script, meet=handmade.MEET, trap=handmade.TRAP)
    assert worker > caller and "a worker thread died" in message


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"threads": True}, {"embed": True}])
def test_memory_grows_and_ranks_vary(tmp_path, options):
    handmade.build(handmade.repeater(), tmp_path, **options)
    cases = [repeater_case(*sizes) for sizes in ((2, 3), (4000, 9), (0, 2), (5, 1, 5))]
    results = node.run_each([(tmp_path, inputs) for inputs, _ in cases], worker=True, threads=2)
    for result, (_, expected) in zip(results, cases, strict=True):
        assert_same(result, expected)
    with pytest.raises(onnc_wasm.Error, match="«add» is 100% sure: 3 rows against 2"):
        node.run(tmp_path, repeater_case(3, 1)[0] | {"offsets": cases[0][0]["x"]}, worker=True)


@pytest.mark.slow
def test_a_seed_draws_what_it_draws_in_python(tmp_path):
    g = Graph()
    onnc_wasm.build(g.model(g.RandomUniform(shape=[5])), tmp_path)
    with onnc_wasm.load(tmp_path, seed=7) as model:
        assert_same(node.run(tmp_path, {}, worker=True, seed=7), model.run({}))
