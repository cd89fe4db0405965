// Runs one model in Node, on request. contenders.py describes the protocol.

import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath, pathToFileURL } from "node:url";

// The type checker must not look for these: CI has none.
const [PEER, LITERT] = ["onnxruntime-web", "@litertjs/core"];
const ARRAY_TYPES = { float32: Float32Array, int64: BigInt64Array, bool: Uint8Array };

/** Each loads a model and returns a function that runs it. */
const ENGINES = {
  async compiled({ loader, wasm, threads, prompt, past }, inputs) {
    const { load } = await import(pathToFileURL(loader).href);
    const model = await load({ threads, ...(wasm && { wasm: readFileSync(wasm) }) });
    const byName = (ports) =>
      Object.fromEntries(ports.map(({ name, data, shape }) => [name, { data, shape }]));
    const feeds = byName(inputs);
    if (past) model.run(byName(prompt.map(readInput)));
    return () => {
      if (prompt) model.truncate(past);
      return model.run(feeds);
    };
  },

  async onnxruntime({ model, threads, fetches }, inputs) {
    const ort = await import(PEER);
    ort.env.wasm.numThreads = threads;
    const session = await ort.InferenceSession.create(model, { logSeverityLevel: 3 });
    const feeds = Object.fromEntries(
      inputs.map(({ name, dtype, data, shape }) => [name, new ort.Tensor(dtype, data, shape)]),
    );
    return () => session.run(feeds, fetches ?? session.outputNames);
  },

  /** For a model of one image, which it gets with its channels last. */
  async litert({ model, outputs }, [{ data, shape }]) {
    const folder = join(dirname(fileURLToPath(import.meta.resolve(LITERT))), "../wasm");
    const require = createRequire(import.meta.url);
    // It expects a web worker, and a script that sets a global.
    const importScripts = (file) => {
      const source = `${readFileSync(file)}; return ModuleFactory;`;
      const factory = new Function("require", "__dirname", "__filename", source);
      Object.assign(globalThis, { ModuleFactory: factory(require, folder, file) });
    };
    Object.assign(globalThis, { self: globalThis, importScripts });
    const { loadLiteRt, loadAndCompile, Tensor } = await import(LITERT);
    await loadLiteRt(folder);
    const network = await loadAndCompile(new Uint8Array(readFileSync(model)), {
      accelerator: "wasm",
    });
    const [batch, channels, ...space] = shape;
    const plane = data.length / channels;
    const pixels = data.map((_, i) => data[(i % channels) * plane + Math.floor(i / channels)]);
    return async () => {
      const input = new Tensor(pixels, [batch, ...space, channels]);
      const [output] = await network.run([input]);
      const result = { [Object.keys(outputs)[0]]: { data: output.toTypedArray().slice() } };
      for (const tensor of [input, output]) tensor.delete();
      return result;
    };
  },
};

function readInput(input) {
  const { buffer } = new Uint8Array(readFileSync(input.file));
  return { ...input, data: new ARRAY_TYPES[input.dtype](buffer) };
}

function answer(job, outputs, milliseconds) {
  for (const [name, file] of Object.entries(job.outputs)) writeFileSync(file, outputs[name].data);
  console.log(JSON.stringify(milliseconds));
}

const job = JSON.parse(process.argv[2]);
const inputs = job.inputs.map(readInput);

const launched = performance.now();
const run = await ENGINES[job.engine](job, inputs);
let outputs = await run();
answer(job, outputs, [performance.now() - launched]);

for await (const seconds of createInterface({ input: process.stdin })) {
  const milliseconds = [];
  const deadline = performance.now() + 1000 * Number(seconds);
  do {
    const start = performance.now();
    outputs = await run();
    milliseconds.push(performance.now() - start);
  } while (performance.now() < deadline);
  answer(job, outputs, milliseconds);
}
process.exit(); // A pool of threads would keep the process alive.
