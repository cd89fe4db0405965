// What only a build with threads needs.

/** @import { Instance, Pool } from "./internal.mjs" */
import { hasNodeWorkers } from "./files.mjs";
import { connect } from "./remote.mjs";

const POOL_WORKER = `(port) => {
  port.onmessage = ({ data: { module, memory, thread } }) => {
    const { exports } = new WebAssembly.Instance(module, { env: { memory } });
    exports.__stack_pointer.value = exports.onnc_stack(thread);
    port.postMessage({});
    try {
      exports.onnc_work(thread);
    } catch {
      exports.onnc_abandon();
    }
  };
}`;

export function canShareMemory() {
  const hasWorkers = hasNodeWorkers() || typeof Worker !== "undefined";
  return hasWorkers && typeof SharedArrayBuffer !== "undefined";
}

function canSleep() {
  try {
    return Boolean(Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 1));
  } catch {
    return false;
  }
}

// Where workers are forbidden, as by a content security policy, the model runs without them.
/**
 * @param {WebAssembly.Module} module @param {Instance} instance @param {number} threads
 * @param {boolean} [runsInWorker] @returns {Promise<Pool>}
 */
export async function startPool(module, { memory, exports }, threads, runsInWorker) {
  const started = await Promise.all(
    Array.from({ length: threads - 1 }, async (_, i) => {
      let link;
      let isWorking = false;
      try {
        link = await connect(POOL_WORKER, () => isWorking && exports.onnc_abandon());
        await link.ask({ module, memory, thread: i + 1 });
        isWorking = true;
        return link;
      } catch {
        link?.stop();
      }
    }),
  );
  // Threads are numbered without gaps, so those after one that failed are of no use.
  const workers = started.splice(0, [...started, undefined].indexOf(undefined));
  for (const worker of started) worker?.stop();
  if (workers.length)
    exports.onnc_set_threads(workers.length + 1, Number(runsInWorker || canSleep()));
  const stop = () => {
    if (workers.length) exports.onnc_stop();
    for (const worker of workers) worker?.stop();
  };
  return { threads: workers.length + 1, stop };
}
