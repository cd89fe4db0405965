// javascript.py joins these modules into a build's one file, so no two may declare the same name.

/** @import { Options } from "./api.mjs" */
/** @import { Build, Exports, Host, Instance, Settings } from "./internal.mjs" */
import { compile, fail, isPlace } from "./files.mjs";
import { createModel, explain } from "./model.mjs";
import { createWorkerModel, startRemote } from "./remote.mjs";
import { openWeights } from "./weights.mjs";

/** @param {Build} build @param {Options & { worker?: boolean }} options */
export async function loadBuild(
  build,
  { wasm, weights, onProgress, seed, threads = 1, maxMemory = Infinity, worker, cache = true } = {},
) {
  const { files, threading } = build;
  if (typeof maxMemory !== "number" || !(maxMemory >= 1))
    fail("maxMemory must be a positive number of bytes");
  for (const [name, value = false] of Object.entries({ worker, cache }))
    if (typeof value !== "boolean") fail(`${name} must be true or false`);
  if (threading) {
    if (!Number.isInteger(threads) || threads < 1) fail("threads must be a positive integer");
    // Only through shared memory can a worker's run be interrupted.
    if ((threads > 1 || worker) && threading.canShareMemory()) {
      wasm ??= pick(files.relaxedThreads, files.simdThreads)();
    }
    threads = Math.min(threads, threading.maxThreads);
  }
  wasm ??= pick(files.relaxed, files.simd)();
  const settings = { seed, threads, maxMemory, worker, cache };
  const loaded = await start(build, { ...settings, wasm, weights, onProgress });
  const { module, manifest, local } = loaded;
  if (local && !worker) return createModel(build, manifest, local);
  // A new worker would not have the old one's state or draws, and a response can be read only once.
  const isReplaceable =
    !manifest.state?.length && !manifest.is_random && [weights ?? []].flat().every(isPlace);
  const again = isReplaceable ? { ...settings, wasm: module, weights } : undefined;
  return createWorkerModel(build, loaded, again && start.bind(null, build, again));
}

/** @param {Build} build @param {Settings} settings */
export async function start(build, settings) {
  const { threads, maxMemory, worker } = settings;
  const began = Date.now();
  // The weights are on their way while the module compiles.
  const weights = openWeights(build, settings);
  let local, remote, starting;
  try {
    const { module, manifest } = await compile(await settings.wasm, build);
    const pages = manifest.shared_pages;
    const shared = pages
      ? (build.open?.growingMemory(pages, maxMemory) ??
        new WebAssembly.Memory({ initial: pages, maximum: pages, shared: true }))
      : undefined;
    // Beside a worker's instance, this thread's only tends the pool and interrupts runs.
    if (shared || !worker) local = await startLocal(build, module, shared);
    if (worker) remote = await startRemote(build, module, manifest, shared);
    const host = /** @type {Host} */ (remote ?? local);
    if (host.size > maxMemory)
      fail(
        `${build.messages[10]}: the model needs at least ${host.size} bytes, and the cap is ${maxMemory}`,
      );
    await host.call("onnc_set_max_memory", Math.min(maxMemory, 2 ** 32 - 1));
    if (shared && local) starting = build.threading?.startPool(module, local, threads, worker);
    await weights.readInto(host, manifest);
    if (local) local.pool = await starting;
    if (manifest.is_random) await seedModule(host, settings.seed);
    return { module, manifest, local, remote, milliseconds: Date.now() - began };
  } catch (error) {
    remote?.stop();
    (await starting)?.stop();
    throw error;
  } finally {
    weights.close();
  }
}

/**
 * @param {Build} build @param {WebAssembly.Module} module @param {WebAssembly.Memory} [shared]
 * @returns {Promise<Instance & Host>}
 */
async function startLocal(build, module, shared) {
  const instance = await WebAssembly.instantiate(module, { env: { memory: shared ?? 0 } });
  const exports = /** @type {Exports} */ (instance.exports);
  const memory = shared ?? exports.memory;
  /** @type {Host["room"] & {}} */
  const room = (offset, length) =>
    new Uint8Array(memory.buffer, (exports.onnc_weights() >>> 0) + offset, length);
  return {
    exports,
    memory,
    size: memory.buffer.byteLength,
    room,
    write(chunk, offset) {
      if (chunk.buffer !== memory.buffer) room(offset, chunk.length).set(chunk);
    },
    call(name, argument) {
      const status = exports[name]?.(/** @type {number} */ (argument));
      return status ? explain(build, { exports, memory }, status) : "";
    },
  };
}

/** @param {Host} host @param {Options["seed"]} seed */
function seedModule(host, seed) {
  if (seed === undefined)
    return host.call("onnc_entropy", BigInt(Math.floor(Math.random() * 2 ** 53)));
  const isWhole = typeof seed === "bigint" || Number.isSafeInteger(seed);
  if (!isWhole || seed < 0 || seed >= 2 ** 64) fail("seed must be an integer from 0 to 2**64 - 1");
  return host.call("onnc_seed", BigInt(seed));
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
