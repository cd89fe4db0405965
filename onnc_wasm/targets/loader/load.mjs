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
  const { threading } = build;
  if (typeof maxMemory !== "number" || !(maxMemory >= 1))
    fail("maxMemory must be a positive number of bytes");
  for (const [name, value = false] of Object.entries({ worker, cache }))
    if (typeof value !== "boolean") fail(`${name} must be true or false`);
  if (threading) {
    if (!Number.isInteger(threads) || threads < 1) fail("threads must be a positive integer");
    // Only through shared memory can a worker's run be interrupted.
    if ((threads > 1 || worker) && threading.canShareMemory())
      wasm ??= bestModule(build, "Threads");
    threads = Math.min(threads, threading.maxThreads);
  }
  wasm ??= bestModule(build, "");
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

// A module that exports (a, c) => relaxed_madd(a, a, c).
const MADD = [
  0, 97, 115, 109, 1, 0, 0, 0, 1, 7, 1, 96, 2, 125, 125, 1, 125, 3, 2, 1, 0, 7, 5, 1, 1, 102, 0, 0,
  10, 22, 1, 20, 0, 32, 0, 253, 19, 32, 0, 253, 19, 32, 1, 253, 19, 253, 133, 2, 253, 31, 0, 11,
];

// The build's fastest module for this engine, so that only one is fetched.
/** @param {Build} build @param {"" | "Threads"} kind */
function bestModule({ files }, kind) {
  let order = ["simd", "cranelift", "relaxed"];
  try {
    const { exports } = new WebAssembly.Instance(new WebAssembly.Module(new Uint8Array(MADD)));
    // The product's last bit survives only if it is not rounded before the sum.
    const fuses = /** @type {Exports} */ (exports).f(1 + 2 ** -12, -1 - 2 ** -11) !== 0;
    // JavaScriptCore on x86 does not, and is slow to load a float into all lanes, like Cranelift.
    order = [fuses ? "relaxed" : "cranelift", ...order];
  } catch {} // It has no relaxed SIMD.
  return order
    .map((variant) => files[variant + kind])
    .filter(Boolean)[0]();
}
