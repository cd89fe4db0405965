// Loads the compiled model and runs it, away from the thread that draws the page.
import { decode } from "./decode.js";
import { fillInput } from "./pixels.js";

const MAX_THREADS = 4;
const MAX_SIDE = 2048;
const MIN_SCORE = 0.05; // The slider's lowest, so that moving it needs no new run.

let config, views, input, output;

async function start() {
  // @ts-expect-error: serve.py builds it.
  const { load } = await import("./model/model.mjs");
  let weights = 0;
  const model = await load({
    threads: Math.min(navigator.hardwareConcurrency, MAX_THREADS),
    onProgress(progress) {
      weights = progress.total;
      postMessage({ progress });
    },
  });
  // Views into the module's own memory: a frame is neither copied in nor out.
  views = model.views();
  [input] = Object.values(views.inputs);
  [output] = Object.values(views.outputs);

  const fetched = /** @type {PerformanceResourceTiming[]} */ (
    performance.getEntriesByType("resource")
  );
  const files = fetched.filter(({ name }) => /\.(wasm|mjs)$/.test(name));
  return {
    threads: model.threads,
    variant: files.some(({ name }) => name.endsWith(".relaxed.wasm")) ? "Relaxed SIMD" : "SIMD",
    bytes: { weights, code: files.reduce((sum, file) => sum + file.encodedBodySize, 0) },
  };
}

// What is transparent shows white. A vast photo is shrunk first, to spare a phone's memory.
function pixelsOf(picture) {
  const zoom = Math.min(1, MAX_SIDE / Math.max(picture.width, picture.height));
  const [width, height] = [picture.width, picture.height].map((side) => Math.ceil(side * zoom));
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  if (!context) throw new Error("This browser has no canvas to spare.");
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.drawImage(picture, 0, 0, width, height);
  picture.close();
  return context.getImageData(0, 0, width, height);
}

function detect(picture) {
  const began = performance.now();
  const placement = fillInput(input, pixelsOf(picture), config.input);
  views.run();
  const settings = { ...config.output, score: Math.min(config.output.score, MIN_SCORE) };
  const objects = decode(output, settings, config.input, placement);
  return { objects, milliseconds: performance.now() - began };
}

self.onmessage = async ({ data }) => {
  try {
    config ??= data.config;
    postMessage({ answer: data.picture ? detect(data.picture) : await start() });
  } catch (/** @type {any} */ error) {
    postMessage({ error: error.message });
  }
};
