/** @import { Exports, Pool } from "./internal.mjs" */
import { builtin, inNode } from "./files.mjs";

// A worker's script is text, so that it needs no file, origin or bundler setting of its own.
const WORKER = `
  const port = typeof self === "undefined" ? require("node:worker_threads").parentPort : self;
  port.onmessage = ({ data: { module, memory, thread } }) => {
    const { exports } = new WebAssembly.Instance(module, { env: { memory } });
    exports.__stack_pointer.value = exports.onnc_stack(thread);
    port.postMessage("ready");
    try {
      exports.onnc_work(thread);
    } catch {
      exports.onnc_abandon();
    }
  };`;

export function canShareMemory() {
  return typeof SharedArrayBuffer !== "undefined" && (inNode() || typeof Worker !== "undefined");
}

function canSleep() {
  try {
    return Boolean(Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 1));
  } catch {
    return false;
  }
}

/** @param {object} message @param {() => void} onDeath */
async function startWorker(message, onDeath) {
  const url = inNode() ? "" : URL.createObjectURL(new Blob([WORKER], { type: "text/javascript" }));
  /** @type {any} A browser's or Node's. */
  let worker;
  try {
    worker = url
      ? new Worker(url)
      : new (await builtin("node:worker_threads")).Worker(WORKER, { eval: true, execArgv: [] });
    /** @type {(event: string, listener: (value: unknown) => void) => void} */
    const on = (event, listener) =>
      (worker.on ?? worker.addEventListener).call(worker, event, listener);
    await new Promise((resolve, reject) => {
      on("message", resolve);
      for (const event of ["error", "messageerror", "exit"]) on(event, reject);
      worker.postMessage(message);
    });
    for (const event of ["error", "exit"]) on(event, onDeath);
    worker.unref?.();
    return worker;
  } catch {
    worker?.terminate();
  } finally {
    if (url) URL.revokeObjectURL(url);
  }
}

// Where workers are forbidden, as by a content security policy, the model runs without them.
/**
 * @param {WebAssembly.Module} module @param {WebAssembly.Memory} memory
 * @param {Exports} exports @param {number} threads @returns {Promise<Pool>}
 */
export async function startPool(module, memory, exports, threads) {
  const started = await Promise.all(
    Array.from({ length: threads - 1 }, (_, i) =>
      startWorker({ module, memory, thread: i + 1 }, () => exports.onnc_abandon()),
    ),
  );
  // Threads are numbered without gaps, so those after one that failed are of no use.
  const workers = started.splice(0, [...started, undefined].indexOf(undefined));
  for (const worker of started) worker?.terminate();
  if (workers.length) exports.onnc_set_threads(workers.length + 1, Number(canSleep()));
  const stop = () => {
    if (workers.length) exports.onnc_stop();
    for (const worker of workers) worker.terminate();
  };
  return { threads: workers.length + 1, stop };
}
