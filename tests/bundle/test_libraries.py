"""The real transformers.js, vad-web and kokoro-js, each with a packed bundle in a new project.

What they give on onnxruntime-web in Chromium is the reference for Node and Chromium alike.
"""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

from models.published import language, speech
from models.published.catalogue import path
from tests.support import node, web
from tests.support.commands import succeed
from tests.support.graphs import reference

pytestmark = pytest.mark.published

MINILM, WHISPER = "Xenova/all-MiniLM-L6-v2", "Xenova/whisper-tiny"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
# No library may fall back on its CDN or on the hub.
LOCAL_ONLY = {"Content-Security-Policy": "connect-src 'self' blob: data:"}

# Each is a module whose `main` takes the place of the models and that of all other files.
_TRANSFORMERS_SETUP = """
    import { env } from "@huggingface/transformers";
    const configure = (models, root) => {
      Object.assign(env, { allowLocalModels: true, allowRemoteModels: false });
      env.localModelPath = models;
      if (env.backends.onnx.versions.web) env.backends.onnx.wasm.wasmPaths = `${root}/wasm/`;
    };
"""
TRANSFORMERS = f"""{_TRANSFORMERS_SETUP}
    import {{ pipeline }} from "@huggingface/transformers";
    export async function main(models, root, sound) {{
      configure(models, root);
      const results = {{}};
      for (const dtype of ["fp32", "q8"]) {{
        const embed = await pipeline("feature-extraction", "{MINILM}", {{ dtype }});
        const texts = ["The sea is calm tonight.", "A compiler turns one language into another."];
        results[`vectors ${{dtype}}`] = (await embed(texts, {{ pooling: "mean" }})).tolist();
        const hear = await pipeline("automatic-speech-recognition", "{WHISPER}", {{ dtype }});
        results[`heard ${{dtype}}`] = (await hear(sound, {{ language: "en" }})).text;
        await Promise.all([embed.dispose(), hear.dispose()]);
      }}
      const write = await pipeline("text-generation", "smollm2", {{ dtype: "q4" }});
      const chat = [{{ role: "user", content: "Tell me about the sea." }}];
      for (const do_sample of [false, true]) {{
        const [reply] = await write(chat, {{ max_new_tokens: do_sample ? 8 : 32, do_sample }});
        results[do_sample ? "sampled" : "greedy"] = reply.generated_text.at(-1).content;
      }}
      return results;
    }}
"""
VAD = """
    import vad from "@ricky0123/vad-web";
    export async function main(models, root, sound) {
      const ortConfig = (ort) => { ort.env.wasm.wasmPaths = `${root}/wasm/`; };
      const detector = await vad.NonRealTimeVAD.new({
        modelURL: `${models}/silero_vad_legacy.onnx`,
        ...(!globalThis.location && { modelFetcher: async (path) => path }),
        ortConfig,
      });
      const thrice = new Float32Array(3 * (sound.length + 48000));
      for (let i = 0; i < 3; i++) thrice.set(sound, 16000 + i * (sound.length + 48000));
      const segments = [];
      for await (const { start, end } of detector.run(thrice, 16000)) segments.push([start, end]);
      if (!globalThis.location) return { segments };

      // The live detector, with the newer model, on the frames that a microphone would give.
      const probabilities = [];
      const audioContext = new AudioContext();
      const live = await vad.MicVAD.new({
        model: "v5",
        baseAssetPath: `${models}/`,
        onnxWASMBasePath: `${root}/wasm/`,
        processorType: "ScriptProcessor",
        startOnLoad: false,
        audioContext,
        onFrameProcessed: ({ isSpeech }) => probabilities.push(isSpeech),
      });
      live.frameProcessor.resume();
      for (let at = 0; at < 64000; at += 512) await live.processFrame(thrice.slice(at, at + 512));
      return { segments, probabilities };
    }
"""
KOKORO_JS = f"""{_TRANSFORMERS_SETUP}
    import {{ KokoroTTS }} from "kokoro-js";
    export async function main(models, root) {{
      configure(models, root);
      if (globalThis.location) {{ // The voices' address is fixed, but their cache comes first.
        const address = "https://huggingface.co/{KOKORO}/resolve/main/voices/af_heart.bin";
        await (await caches.open("kokoro-voices")).put(address, await fetch("/af_heart.bin"));
      }}
      const voice = await KokoroTTS.from_pretrained("{KOKORO}", {{ dtype: "fp32" }});
      return [...(await voice.generate("The quick brown fox jumps over the lazy dog.")).audio];
    }}
"""


class Trial:
    """One project with the library as it comes, and one where npm puts the bundle in its place."""

    def __init__(self, folder, library, script):
        self.folder, self._library, self._script = folder, library, script
        self.site, self.project = folder / "site", folder / "plain"
        self.originals = self.site / "originals"
        self.originals.mkdir(parents=True)
        self._install(self.project, {"dependencies": library})
        (self.site / "wasm").symlink_to(self.project / "node_modules/onnxruntime-web/dist")
        (sound,) = reference(path("piper"), speech.for_piper(9))
        signal.resample_poly(sound.ravel(), 320, 441).astype(np.float32).tofile(self.site / "sound")

    def download(self, repository, *files, name=None):
        hub = pytest.importorskip("huggingface_hub")
        folder = self.originals / (name or repository)
        (folder / "onnx").mkdir(parents=True)
        settings = [file for file in hub.list_repo_files(repository) if file.endswith(".json")]
        for file in (*settings, *files):
            shutil.copy(hub.hf_hub_download(repository, file), folder / file)
        return folder

    def bundle(self, *arguments):
        succeed("bundle", *arguments, "-o", self.folder / "ort")
        tarball = f"file:../{_run('npm', 'pack', './ort', cwd=self.folder).split()[-1]}"
        ours = {"onnxruntime-web": tarball, "onnxruntime-common": "1.30.0"}
        overrides = dict.fromkeys(["onnxruntime-web", "onnxruntime-node"], "$onnxruntime-web")
        fields = {"dependencies": self._library | ours, "overrides": overrides}
        self._install(self.folder / "overridden", fields)
        self.installed = self.folder / "overridden/node_modules/onnxruntime-web"
        (self.site / "models").symlink_to(self.installed / "models")

    def in_node(self):
        script = """
            const { buffer } = new Uint8Array(process.getBuiltinModule("fs").readFileSync(sound));
            const { log } = console;
            console.log = console.error; // vad-web talks on standard output.
            const result = await (await import(main)).main(models, "", new Float32Array(buffer));
            console.log = log;
            return result;
        """
        main = (self.folder / "overridden/main.js").as_uri()
        return node.evaluate(
            script, main=main, models=self.installed / "models", sound=self.site / "sound"
        )

    def in_chromium(self, ours):
        """The result, and what each visit fetched. The bundle comes in by an alias, twice."""
        name = "ours" if ours else "theirs"
        alias = f"{{ find: /^onnxruntime-web(\\/.*)?$/, replacement: '{self.installed}/ort.mjs' }}"
        config = f"export default {{ base: './', resolve: {{ alias: [{alias * ours}] }} }};"
        (self.project / "vite.config.js").write_text(config)
        (self.project / "index.html").write_text(
            '<script type="module">import { main } from "./main.js"; window.main = main;</script>'
        )
        vite = web.package("vite") / "bin/vite.js"
        _run(node.NODE, vite, "build", "--outDir", self.site / name, cwd=self.project)
        script = """
            const sound = new Float32Array(await (await fetch("/sound")).arrayBuffer());
            let result = await main(models, location.origin, sound);
            for (let visit = 1; visit < visits; visit++) {
              await fetch("/again");
              const frame = document.body.appendChild(document.createElement("iframe"));
              await new Promise((onload) => Object.assign(frame, { src: location.href, onload }));
              const { main, Float32Array } = frame.contentWindow;
              result = await main(models, location.origin, Float32Array.from(sound));
            }
            return result;
        """
        with web.serve(self.site, LOCAL_ONLY | {"Cache-Control": "no-store"}) as site:
            models = "/models" if ours else "/originals"
            result = web.in_chromium(f"{site.url}/{name}/", script, models=models, visits=1 + ours)
        return result, [visit.split() for visit in " ".join(site.requests).split("/again")]

    def _install(self, project, fields):
        project.mkdir()
        (project / "package.json").write_text(json.dumps({"type": "module"} | fields))
        (project / "main.js").write_text(self._script)
        _run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", cwd=project)


def _run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_fetches(first, second):
    names = [Path(request).name for request in first]
    weights = [name for name in names if ".weight" in name]
    assert weights and len(weights) == len(set(weights))
    assert not [name for name in names if name.startswith("ort-wasm")]
    assert not [request for request in second if ".weight" in request]


def test_transformers_js(tmp_path):
    trial = Trial(tmp_path, {"@huggingface/transformers": "4.3.2"}, TRANSFORMERS)
    trial.download(MINILM, "onnx/model.onnx", "onnx/model_quantized.onnx")
    parts = "encoder_model", "decoder_model_merged"
    trial.download(WHISPER, *(f"onnx/{p}{end}.onnx" for p in parts for end in ("", "_quantized")))
    smollm2 = trial.download(language.SOURCE, name="smollm2")
    shutil.copy(path("smollm2-q4"), smollm2 / "onnx/model_q4.onnx")
    trial.bundle(MINILM, WHISPER, smollm2, "--dtype=fp32", "--dtype=q8", "--dtype=q4")

    expected, _ = trial.in_chromium(ours=False)
    assert "quick brown" in expected["heard fp32"] and len(expected["greedy"]) > 80
    in_page, fetches = trial.in_chromium(ours=True)
    for actual in (trial.in_node(), in_page):
        for name in ("heard fp32", "heard q8", "greedy"):
            assert actual[name] == expected[name]
        assert actual["sampled"]
        np.testing.assert_allclose(actual["vectors fp32"], expected["vectors fp32"], atol=1e-5)
        # Rounding to 8 bits is chaotic: onnxruntime's own two builds are a tenth apart here.
        ours, theirs = (
            np.linalg.norm(np.subtract(each["vectors q8"], expected["vectors fp32"]))
            for each in (actual, expected)
        )
        assert ours < 1.2 * theirs
    check_fetches(*fetches)


def test_vad_web(tmp_path):
    trial = Trial(tmp_path, {"@ricky0123/vad-web": "0.0.31"}, VAD)
    for name in ("legacy", "v5"):
        file = f"node_modules/@ricky0123/vad-web/dist/silero_vad_{name}.onnx"
        shutil.copy(trial.project / file, trial.originals)
    trial.bundle(*trial.originals.iterdir())

    expected, _ = trial.in_chromium(ours=False)
    assert len(expected["segments"]) == 3 and max(expected["probabilities"]) > 0.9
    actual, fetches = trial.in_chromium(ours=True)
    assert actual["segments"] == trial.in_node()["segments"] == expected["segments"]
    np.testing.assert_allclose(actual["probabilities"], expected["probabilities"], atol=1e-4)
    check_fetches(*fetches)


def test_kokoro_js(tmp_path):
    trial = Trial(tmp_path, {"kokoro-js": "1.2.1"}, KOKORO_JS)
    trial.download(KOKORO, "onnx/model.onnx")
    shutil.copy(trial.project / "node_modules/kokoro-js/voices/af_heart.bin", trial.site)
    trial.bundle(KOKORO, "--part-size=50MB")  # A private window caches no file of 300 MB.

    expected, _ = trial.in_chromium(ours=False)
    in_page, fetches = trial.in_chromium(ours=True)
    for actual in (trial.in_node(), in_page):
        verdict = speech.sounds_alike(np.array([actual]), np.array([expected]))
        assert verdict.agrees, verdict
    check_fetches(*fetches)
