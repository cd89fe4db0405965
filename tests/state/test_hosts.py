"""State in each target and host."""

import _thread
import re
import signal
import threading

import numpy as np
import pytest

import onnc_wasm
from onnc_wasm.host import model as hosting
from tests.support import node
from tests.support.commands import succeed
from tests.support.graphs import Graph, assert_close
from tests.support.refusals import refused
from tests.support.stepping import EXPORTED, Attender, ByHand, compiled

RANGED = {"batch": (1, 2), "new": (1, 200), "past": (0, 400)}


@pytest.mark.parametrize("dims", [{}, pytest.param(RANGED, marks=pytest.mark.slow)])
@pytest.mark.parametrize("target", ["native", pytest.param("wasi", marks=pytest.mark.slow)])
def test_other_targets_keep_state(target, dims, tmp_path):
    layer = Attender()
    onnc_wasm.build(layer.model, tmp_path, target=target, state=layer.ties, dims=dims)
    with onnc_wasm.load(tmp_path) as model:
        for batch in (2, 1):
            reference = layer.by_hand(batch)
            for count in (3, 1, 200, 1):
                reference.check(model, layer.feeds(count, batch))
            model.truncate(2)
            reference.truncate(2)
            reference.check(model, layer.feeds(1, batch))
            with refused("is state"):
                model.run(layer.feeds(1, batch) | reference.state)
            model.reset()


@pytest.mark.parametrize("dims", [{}, pytest.param(RANGED, marks=pytest.mark.slow)])
def test_javascript_and_threads_keep_state(dims, tmp_path):
    layer = Attender()
    onnc_wasm.build(layer.model, tmp_path, state=layer.ties, dims=dims, threads=True)
    reference, steps = layer.by_hand(), [layer.feeds(count) for count in (3, 1, 200, 1)]
    expected = [reference.run(feeds)[layer.y] for feeds in steps]
    with onnc_wasm.load(tmp_path, threads=2) as model:
        assert_close([model.run(feeds)[layer.y] for feeds in steps], expected)
    script = """
      const model = await (await import(loader)).load({ threads });
      const run = (rows, picked = 1n) => {
        const fed = { data: Float32Array.from(rows), shape: [1, 2, rows.length / 16, 8] };
        return [...model.run({ [x]: fed, [pick]: BigInt64Array.of(picked) })[y].data];
      };
      const refusal = (work) => { try { work(); } catch (error) { return error.message; } };
      const refusals = [];
      const results = steps.map((rows) => {
        refusals[0] = refusal(() => run(rows, 2n));
        return run(rows);
      });
      refusals.push(...[999, -1].map((length) => refusal(() => model.truncate(length))));
      refusals.push(refusal(() => model.run({ [model.state[0].input]: new Float32Array() })));
      model.truncate(3);
      const views = model.views({ batch: 1, new: 1 });
      views.inputs[x].set(steps[1]);
      views.inputs[pick][0] = 1n;
      views.run();
      results.push([...views.outputs[y]]);
      for (let i = 0; i < 300; i++) views.run(); // The inputs stay while the cache grows.
      model.truncate(3);
      views.run();
      results.push([...views.outputs[y]]);
      model.reset();
      results.push(run(steps[0]));
      model.close();
      return { results, refusals };
    """
    names = {"x": layer.x, "pick": layer.pick, "y": layer.y}
    rows = [feeds[layer.x].ravel().tolist() for feeds in steps]
    for threads in (1, 2):
        loader = node.loader_of(tmp_path).as_uri()
        reply = node.evaluate(script, loader=loader, threads=threads, steps=rows, **names)
        wanted = [each.ravel() for each in (*expected, expected[1], expected[1], expected[0])]
        assert_close([np.float32(each) for each in reply["results"]], wanted)
        phrases = "index is out of range", "holds 205", "whole number", "is state"
        assert all(map(str.__contains__, reply["refusals"], phrases))


def test_a_cap_on_memory_costs_the_spare_room_and_never_the_state():
    g = Graph()
    x, past = g.input(1, 1024, declared=["new", 1024]), g.input(0, 1024, declared=["past", 1024])
    present = g.Concat(past, x, axis=0)
    proto, ties = g.model(g.ReduceMax(present, axes=[0]), present), {present: past}
    reference = ByHand(proto, ties, {past: g.feeds[past]})
    with compiled(proto, state=ties) as model:
        model._instance.limit_memory(16 << 20)
        reference.check(model, {x: g.normal(100, 1024)})
        for count in (2500, 5000):  # The inputs of the first fit, and those of the second do not.
            with refused("out of memory"):
                model.run({x: g.normal(count, 1024)})
        for _ in range(35):  # To 14 of the 16 MiB.
            reference.check(model, {x: g.normal(100, 1024)})


def test_an_interrupted_run_leaves_the_state(monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    g = Graph()
    trips, count = g.input(value=np.array(0)), g.input(1)
    more = g.Add(count, np.float32(1))
    y = g.loop(trips, None, [more], lambda _, going, value: [going, g.Abs(g.Neg(value))])
    copy_out, has_raised = hosting._copy_out, threading.Event()

    def interrupting(*arguments):
        _thread.interrupt_main()
        has_raised.wait(60)
        return copy_out(*arguments)

    with compiled(g.model(y, more), state={more: count}) as model:
        assert model.run({trips: 1})[y] == 1
        threading.Timer(0.1, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt):
            model.run({trips: 2**31 - 2})
        assert model.run({trips: 1})[y] == 2
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(hosting, "_copy_out", interrupting)  # The module has finished by then.
            model.run({trips: 1})
        has_raised.set()
        assert model.run({trips: 1})[y] == 3


def test_a_host_can_read_and_set_the_state():
    layer = Attender()
    reference, past = layer.by_hand(batch=2), layer.feeds(5, batch=2)[layer.x]
    with compiled(layer.model, state=layer.ties) as model:
        instance, (tie,) = model._instance, model.manifest.state
        names = [size.name for size in model.manifest.dimensions]
        table = instance.view("sizes", (), 4 * len(names)).view(np.int32)

        def held():
            shape = [table[names.index(n)] if isinstance(n, str) else n for n in tie.shape]
            length, shape[tie.axis] = shape[tie.axis], table[names.index(tie.room)]
            memory = instance.view("state", (0,), int(np.prod(shape)) * 4)
            return memory.view(tie.dtype).reshape(shape)[:, :, :length]

        table[[names.index(tie.shape[0]), names.index(tie.shape[2])]] = 2, 5
        assert instance.status("resize_state") == 0
        held()[...] = reference.state[layer.past] = past
        reference.check(model, layer.feeds(3, batch=2))
        assert_close([held()], reference.state.values())
        instance.tell("undo")
        np.testing.assert_array_equal(held(), past)


def test_a_model_without_state_has_nothing_to_reset_or_cut():
    g = Graph()
    with g.compile(g.Neg(g.input(2))) as model:
        model.reset()
        with refused("cannot be cut back", "without any"):
            model.truncate(0)


@pytest.mark.parametrize("engine", ["wasmtime", "node"])
def test_bench_and_profile_start_each_run_from_the_same_state(engine):
    file, flags = EXPORTED / "llama_genai.onnx", ["--engine", engine, "--seconds", "0.05"]
    flags += ["--state", "present.*=past_key_values.*"]
    assert re.search(r"attention_mask +\[1, 128\]", succeed("bench", file, *flags))
    sizes = ["--at", "past_sequence_length=40", "--at", "sequence_length=1"]
    assert re.search(r"\d  attention\n", succeed("profile", file, *flags, *sizes))


@pytest.mark.parametrize("worker", [False, True])
def test_a_step_starts_from_any_state_and_returns_what_it_changed(worker, tmp_path):
    layer = Attender()
    onnc_wasm.build(layer.model, tmp_path, state=layer.ties)
    reference, steps = layer.by_hand(), [layer.feeds(count) for count in (3, 1, 2, 200)]
    reference.state[layer.past] = start = layer.feeds(5)[layer.x]
    script = """
      const model = await (await import(loader)).load({ worker });
      const tensor = (rows) =>
        ({ data: Float32Array.from(rows), shape: [1, 2, rows.length / 16, 8] });
      const step = (rows, state) =>
        model.step({ [x]: tensor(rows), [pick]: BigInt64Array.of(1n) }, state && { [past]: state });
      const results = [];
      for (const [i, rows] of steps.entries()) {
        const { outputs, state } = await step(rows, i ? undefined : tensor(start));
        results.push({ ...state[past], data: [...state[past].data], y: [...outputs[y].data] });
      }
      try {
        await step(steps[0], { ...tensor(start), shape: [1, 1, 10, 8] });
      } catch (error) {
        return [results, error.message];
      }
    """
    results, refusal = node.evaluate(
        script,
        worker=worker,
        loader=node.loader_of(tmp_path).as_uri(),
        steps=[feeds[layer.x].ravel().tolist() for feeds in steps],
        start=start.ravel().tolist(),
        **{name: getattr(layer, name) for name in ("x", "y", "pick", "past")},
    )
    assert "needs the shape [1,2,10,8], not [1,1,10,8]" in refusal
    assert [result["kept"] for result in results] == [0, 8, 9, 0]
    for feeds, result in zip(steps, results, strict=True):
        expected = (
            reference.run(feeds)[layer.y],
            reference.state[layer.past][:, :, result["kept"] :],
        )
        actual = (np.array(result[key], np.float32) for key in ("y", "data"))
        assert_close(actual, [each.ravel() for each in expected])
