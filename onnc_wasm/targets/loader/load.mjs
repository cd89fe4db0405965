// javascript.py joins these modules into a build's one file, so no two may declare the same name.

/** @import { Options } from "./api.mjs" */
/** @import { Build, Exports } from "./internal.mjs" */
import { compile, fail, open, readWeights } from "./files.mjs";
import { createModel, explain } from "./model.mjs";

/** @param {Build} build @param {Options} options */
export async function loadBuild(
  build,
  { wasm, weights, onProgress, seed, threads = 1, maxMemory = Infinity } = {},
) {
  const { files, messages, threading } = build;
  if (typeof maxMemory !== "number" || !(maxMemory >= 1))
    fail("maxMemory must be a positive number of bytes");
  if (threading) {
    if (!Number.isInteger(threads) || threads < 1) fail("threads must be a positive integer");
    if (threads > 1 && threading.canShareMemory()) {
      wasm ??= pick(files.relaxedThreads, files.simdThreads)();
    }
    threads = Math.min(threads, threading.maxThreads);
  }
  wasm ??= pick(files.relaxed, files.simd)();
  // The weights are on their way while the module compiles; their failure is reported in turn.
  const opening = open(weights ?? files.weights(), "weights");
  opening.catch(() => {});
  let starting;
  try {
    const { module, manifest } = await compile(await wasm, build);
    const pages = manifest.shared_pages;
    const shared =
      pages &&
      (build.open?.growingMemory(pages, maxMemory) ??
        new WebAssembly.Memory({ initial: pages, maximum: pages, shared: true }));
    const instance = await WebAssembly.instantiate(module, { env: { memory: shared } });
    const exports = /** @type {Exports} */ (instance.exports);
    const memory = shared || exports.memory;
    const { buffer } = memory;
    if (buffer.byteLength > maxMemory)
      fail(
        `${messages[10]}: the model needs at least ${buffer.byteLength} bytes, and the cap is ${maxMemory}`,
      );
    exports.onnc_set_max_memory?.(Math.min(maxMemory, 2 ** 32 - 1));
    if (shared) starting = threading?.startPool(module, shared, exports, threads);
    const file = await opening;
    const room = new Uint8Array(buffer, exports.onnc_weights() >>> 0, manifest.weight_bytes);
    await readWeights(file, room, messages, onProgress);
    const started = { exports, memory, pool: await starting };
    const status = exports.onnc_init();
    if (status) fail(`${file.name}: ${explain(build, started, status)}`);
    if (manifest.is_random) seedModule(exports, seed);
    return createModel(build, manifest, started);
  } catch (error) {
    (await starting)?.stop();
    throw error;
  } finally {
    opening.then((file) => file.close?.()).catch(() => {});
  }
}

/** @param {any} exports @param {Options["seed"]} seed */
function seedModule(exports, seed) {
  if (seed === undefined) return exports.onnc_entropy(BigInt(Math.floor(Math.random() * 2 ** 53)));
  const isWhole = typeof seed === "bigint" || Number.isSafeInteger(seed);
  if (!isWhole || seed < 0 || seed >= 2 ** 64) fail("seed must be an integer from 0 to 2**64 - 1");
  exports.onnc_seed(BigInt(seed));
}

// Asks the engine about a module of one relaxed SIMD instruction, so that only one is fetched.
/** @template File @param {File} relaxed @param {File} simd */
function pick(relaxed, simd) {
  const probe = [
    0, 97, 115, 109, 1, 0, 0, 0, 1, 4, 1, 96, 0, 0, 3, 2, 1, 0, 10, 9, 1, 7, 0, 0, 253, 129, 2, 26,
    11,
  ];
  return !simd || (relaxed && WebAssembly.validate(new Uint8Array(probe))) ? relaxed : simd;
}
