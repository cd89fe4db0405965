"""Builds in headless Chromium: on a page, on threads, in a worker and in an AudioWorklet."""

import shutil

import numpy as np
import pytest

import onnc_wasm
from tests.support import handmade, web
from tests.support.shared import shared

pytestmark = pytest.mark.slow

SCALES = handmade.scales().tolist()
RUN_SCALER = """
    const model = await (await import("/scaler.mjs")).load({ threads: 2 });
    const { y } = model.run({ x: new Float32Array(64 * 16).fill(1), row: Int32Array.of(0) });
    model.close();
    return [model.threads, [...y.data]];
"""


@pytest.mark.parametrize(
    ("headers", "threads", "module"),
    [
        (web.ISOLATION, 2, "scaler.threads.relaxed.wasm"),
        ({}, 1, "scaler.relaxed.wasm"),
        (
            web.ISOLATION | {"Content-Security-Policy": "worker-src 'none'"},
            1,
            "scaler.threads.relaxed.wasm",
        ),
    ],
    ids=["isolated", "plain", "workers forbidden"],
)
def test_threads_are_used_where_the_page_allows_them(threaded, headers, threads, module):
    with web.serve(threaded, headers) as site:
        assert web.in_chromium(site.url, RUN_SCALER) == [threads, SCALES * 64]
    assert [path for path in site.requests if path.endswith(".wasm")] == [f"/{module}"]


@pytest.mark.parametrize(
    ("policy", "threads"),
    [
        ("default-src 'self'", None),
        ("default-src 'self' 'wasm-unsafe-eval'", 1),
        ("default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; worker-src blob:", 2),
    ],
)
def test_what_a_security_policy_must_allow(threaded, tmp_path, policy, threads):
    shutil.copytree(threaded, tmp_path, dirs_exist_ok=True)
    (tmp_path / "index.html").write_text('<script type="module" src="main.mjs"></script>')
    main = f"window.result = (async () => {{ {RUN_SCALER} }})().catch(String);"
    (tmp_path / "main.mjs").write_text(main)
    with web.serve(tmp_path, web.ISOLATION | {"Content-Security-Policy": policy}) as site:
        result = web.in_chromium(site.url, "return window.result;")
    if threads:
        assert result == [threads, SCALES * 64]
    else:
        assert "cannot be compiled" in result and "Content Security" in result


def test_workers_take_part_and_their_death_is_an_error(meeting):
    script = """
        const model = await (await import("/meeting.mjs")).load({ threads: 2 });
        const stacks = [...model.run(Uint8Array.of(meet)).stacks.data];
        try {
          model.run(Uint8Array.of(trap));
        } catch (error) {
          return [stacks, error.message];
        }
    """
    with web.serve(meeting, web.ISOLATION) as site:
        (caller, worker), message = web.in_chromium(
            site.url, script, meet=handmade.MEET, trap=handmade.TRAP
        )
    assert worker > caller and "a worker thread died" in message


def test_threads_inside_a_worker(tmp_path):
    handmade.build(handmade.scaler(), tmp_path, threads=True)
    (tmp_path / "worker.mjs").write_text(f"postMessage(await (async () => {{ {RUN_SCALER} }})());")
    script = """
        const worker = new Worker("/worker.mjs", { type: "module" });
        return new Promise((resolve, reject) => {
          worker.onmessage = ({ data }) => resolve(data);
          worker.onerror = ({ message }) => reject(new Error(message));
        });
    """
    with web.serve(tmp_path, web.ISOLATION) as site:
        assert web.in_chromium(site.url, script) == [2, SCALES * 64]


@pytest.mark.parametrize(("headers", "threads"), [(web.ISOLATION, 2), ({}, 1)])
def test_a_model_in_a_worker_leaves_the_page_free_to_abort_it(tmp_path, headers, threads):
    handmade.build(handmade.spinner(), tmp_path, threads=True)
    script = """
        const model = await (await import("/spinner.mjs")).load({ worker: true, threads: 2 });
        const endless = model.run(Uint8Array.of(0), { signal: AbortSignal.timeout(50) });
        const { name } = await endless.catch((error) => error);
        return [model.threads, name, (await model.run(Uint8Array.of(7))).x.data[0]];
    """
    with web.serve(tmp_path, headers) as site:
        assert web.in_chromium(site.url, script) == [threads, "TimeoutError", 7]


def test_a_forbidden_worker_is_an_error(scaler):
    script = 'return (await import("/scaler.mjs")).load({ worker: true }).catch(String);'
    with web.serve(scaler, {"Content-Security-Policy": "worker-src 'none'"}) as site:
        assert "must allow worker-src blob:" in web.in_chromium(site.url, script)


def through_worklet(folder, loader, on_block, samples, rate=16000):
    """Plays samples to a worklet. `on_block` is the body of a function of the model, which returns
    a function that takes each 128 samples and adds to `results`."""
    (folder / "worklet.js").write_text(f"""
        import {{ load }} from "./{loader}";
        registerProcessor("model", class extends AudioWorkletProcessor {{
          constructor() {{
            super();
            const results = [];
            this.port.onmessage = () => this.port.postMessage(results);
            load()
              .then((model) => {{ this.onBlock = (() => {{ {on_block} }})(); }})
              .then(() => this.port.postMessage(""), (error) => this.port.postMessage(error.stack));
          }}
          process([[block]]) {{
            if (block) this.onBlock(block);
            return true;
          }}
        }});
    """)
    script = """
        const context = new OfflineAudioContext(1, samples.length, rate);
        await context.audioWorklet.addModule("/worklet.js");
        const worklet = new AudioWorkletNode(context, "model");
        const reply = () => new Promise((resolve) => (worklet.port.onmessage = resolve));
        const failure = (await reply()).data;
        if (failure) throw new Error(failure);
        const buffer = context.createBuffer(1, samples.length, rate);
        buffer.copyToChannel(Float32Array.from(samples), 0);
        const source = new AudioBufferSourceNode(context, { buffer });
        source.connect(worklet).connect(context.destination);
        source.start();
        await context.startRendering();
        worklet.port.postMessage("report");
        return (await reply()).data;
    """
    with web.serve(folder) as site:
        return web.in_chromium(site.url, script, samples=samples.tolist(), rate=rate)


def test_an_embedded_model_in_an_audio_worklet(tmp_path):
    handmade.build(handmade.scaler(), tmp_path, embed=True)
    samples = np.random.default_rng(0).uniform(-1, 1, (64, 16)).astype(np.float32)
    on_block = """
        const views = model.views({ rows: 8 });
        return (block) => {
          views.inputs.x.set(block);
          views.run();
          results.push(...views.outputs.y);
        };
    """
    results = through_worklet(tmp_path, "scaler.mjs", on_block, samples.ravel())
    assert results == (samples * handmade.scales()).ravel().tolist()


def vowel(seconds, rate=16000):
    """A gliding pitch through the three resonances of an "ah", which passes for speech."""
    time = np.arange(int(seconds * rate)) / rate
    pitch = 130 + 30 * np.sin(2 * np.pi * 2 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    sound = sum(
        np.sin(harmonic * phase) / (1 + ((harmonic * pitch - formant) / 80) ** 2) / harmonic
        for harmonic in range(1, 30)
        for formant in (730, 1090, 2440)
    )
    return sound * np.sin(np.pi * time / seconds)


def test_silero_vad_in_an_audio_worklet(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    path = shared("models", "silero-vad", "model.onnx")
    shapes = {"input": (1, 576), "state": (2, 1, 128)}
    onnc_wasm.build(path, tmp_path, shapes=shapes, consts={"sr": 16000}, embed=True)
    samples = np.concatenate([np.zeros(4096), vowel(0.512), np.zeros(4096)]).astype(np.float32)
    # A window is 512 new samples after the last 64 of the window before.
    on_block = """
        const views = model.views(), { input, state } = views.inputs;
        input.fill(0);
        state.fill(0);
        let filled = 64;
        return (block) => {
          input.set(block, filled);
          if ((filled += block.length) < input.length) return;
          views.run();
          results.push(views.outputs.output[0]);
          state.set(views.outputs.stateN);
          input.copyWithin(0, 512);
          filled = 64;
        };
    """
    results = through_worklet(tmp_path, "model.mjs", on_block, samples)

    session = onnxruntime.InferenceSession(path)
    padded, state, expected = np.pad(samples, (64, 0)), np.zeros((2, 1, 128), np.float32), []
    for start in range(0, len(samples), 512):
        feeds = {"input": padded[None, start : start + 576], "state": state, "sr": np.array(16000)}
        probability, state = session.run(None, feeds)
        expected.append(probability.item())
    assert min(expected) < 0.1 and max(expected) > 0.5
    np.testing.assert_allclose(results, expected, atol=1e-4)
