// A model in a worker. This thread fetches the files and checks the inputs; worker.mjs runs it.

/** @import { WorkerModel } from "./api.mjs" */
/** @import { Build, Host, Layout, Link, Loaded, Manifest, Port } from "./internal.mjs" */
import { builtin, fail, hasNodeWorkers } from "./files.mjs";
import { createPorts } from "./model.mjs";

const INTERRUPTED = 8; // Any status but 0 would do.

// A worker's script is text, so that it needs no file, origin or bundler setting of its own. It is
// a function of a port, and is asked one thing at a time.
/** @param {string} script @param {() => void} [onDeath] @returns {Promise<Link>} */
export async function connect(script, onDeath) {
  /** @type {any} A browser's or Node's. */
  let worker;
  let url = "";
  if (hasNodeWorkers()) {
    const code = `(${script})(require("node:worker_threads").parentPort)`;
    worker = new (await builtin("node:worker_threads")).Worker(code, { eval: true, execArgv: [] });
  } else {
    url = URL.createObjectURL(new Blob([`(${script})(self)`], { type: "text/javascript" }));
    worker = new Worker(url);
  }
  /** @type {((reply: { result?: any, error?: string }) => void) | undefined} */
  let answer;
  let end = "";
  /** @type {typeof answer & {}} */
  const settle = (reply) => {
    if (url) URL.revokeObjectURL(url);
    url = "";
    worker.unref?.(); // An idle worker does not keep Node alive.
    answer?.(reply);
    answer = undefined;
  };
  /** @param {string} why */
  const stop = (why = "the model is closed") => {
    end ||= why;
    worker.terminate();
    settle({ error: end });
  };
  if (url) worker.onmessage = (/** @type {MessageEvent} */ event) => settle(event.data);
  else worker.on("message", settle);
  for (const event of ["error", "messageerror", "exit"]) {
    (worker.on ?? worker.addEventListener).call(worker, event, () => {
      if (end) return;
      stop("the worker died: load the model again");
      onDeath?.();
    });
  }
  return {
    stop,
    ask: (message, transfer = []) =>
      new Promise((resolve, reject) => {
        if (end) fail(end);
        worker.postMessage(message, transfer);
        answer = ({ result, error }) => (error ? reject(new Error(error)) : resolve(result));
        worker.ref?.();
      }),
  };
}

// A view's own buffer may be larger, and is not ours to give away.
/** @param {ArrayBufferView} view */
const bufferCopy = (view) =>
  new Uint8Array(view.buffer, view.byteOffset, view.byteLength).slice().buffer;

/**
 * @param {Build} build @param {WebAssembly.Module} module @param {Manifest} manifest
 * @param {WebAssembly.Memory} [shared] @returns {Promise<Link & Host>}
 */
export async function startRemote(build, module, { outputs, dimensions }, shared) {
  const names = dimensions.map(({ name }) => name);
  /** @type {Layout} */
  const layout = {
    messages: build.messages,
    sizeCount: names.length,
    outputs: outputs.map(({ dtype, shape }) => ({
      bytes: shape
        .filter((axis) => typeof axis === "number")
        .reduce((a, b) => a * b, build.arrays[dtype].BYTES_PER_ELEMENT),
      factors: shape.filter((axis) => typeof axis === "string").map((axis) => names.indexOf(axis)),
    })),
  };
  let link;
  try {
    link = await connect(build.worker);
    const { ask } = link;
    return {
      ...link,
      size: await ask(["start", module, shared, layout]),
      call: (name, argument) => ask(["call", name, argument]),
      write(chunk, offset) {
        const copy = bufferCopy(chunk);
        return ask(["write", new Uint8Array(copy), offset], [copy]);
      },
    };
  } catch (error) {
    link?.stop();
    fail("cannot start a worker (a content security policy must allow worker-src blob:)", error);
  }
}

/**
 * @param {Build} build @param {Loaded} loaded
 * @param {() => Promise<Loaded>} [reload] Given where a new worker would be as good as this one.
 * @returns {WorkerModel}
 */
export function createWorkerModel(build, { manifest, local, remote, milliseconds }, reload) {
  const ports = createPorts(build, manifest);
  let isClosed = false;
  /** @type {Promise<unknown>} */
  let queue = Promise.resolve();

  /** @template T @param {(remote: Link & Host) => Promise<T>} work @param {AbortSignal} [signal] */
  function inTurn(work, signal) {
    const result = queue.then(async () => {
      if (!isClosed && !signal?.aborted) remote ??= (await reload?.())?.remote;
      if (isClosed) remote?.stop();
      signal?.throwIfAborted();
      return work(remote ?? fail("the model is closed"));
    });
    queue = result.then(
      () => {},
      () => {},
    );
    return result;
  }

  /** @param {string} name @param {number} [argument] */
  const call = (name, argument) =>
    inTurn(async (remote) => {
      const complaint = await remote.call(name, argument);
      if (complaint) fail(complaint);
    });

  // Ends the run in progress as soon as can be. Returns a timer, to clear when it has ended.
  function interrupt() {
    if (local) {
      const flag = new Int32Array(local.memory.buffer, local.exports.onnc_interrupt() >>> 0, 1);
      const raise = () => Atomics.compareExchange(flag, 0, 0, INTERRUPTED);
      raise();
      return setInterval(raise, 1); // A run that has yet to start will lower it.
    }
    // Nothing else reaches into a run. Waiting as long as a load takes at most doubles the cost.
    const replace = () => {
      remote?.stop();
      remote = undefined;
    };
    return reload && setTimeout(replace, milliseconds);
  }

  return {
    ...ports.description,
    threads: local?.pool?.threads ?? 1,

    run: (feeds, options) =>
      new Promise((resolve, reject) => {
        const signal = /** @type {AbortSignal | undefined} */ (options?.signal);
        if (signal != null && !signal.throwIfAborted) fail("signal must be an AbortSignal");
        signal?.throwIfAborted();
        const { sizes, sources, results } = ports.read(feeds);
        // Copied now, so that the caller may change its arrays while the run waits its turn.
        const inputs = sources.map(bufferCopy);
        let isRunning = false;
        /** @type {any} */
        let timer;
        const onAbort = () => {
          reject(signal?.reason);
          if (isRunning) timer = interrupt();
        };
        signal?.addEventListener("abort", onAbort);
        inTurn(async (remote) => {
          isRunning = true;
          const { found, outputs } = await remote
            .ask(["run", sizes, inputs], inputs)
            .finally(() => {
              isRunning = false;
              clearTimeout(timer);
            });
          // The caller was told that it failed, so the state must be as it was.
          if (signal?.aborted) return remote.call("onnc_undo");
          resolve(results(found, (port, i) => new build.arrays[port.dtype](outputs[i])));
        }, signal)
          .catch(reject)
          .finally(() => signal?.removeEventListener("abort", onAbort));
      }),

    async step(feeds, given) {
      const layout = ports.stateLayout();
      const { sizes, sources, results } = ports.read(feeds);
      const inputs = sources.map(bufferCopy);
      const copy = given && structuredClone(given);
      const buffers = new Set(Object.values(copy ?? {}).map(({ data }) => data?.buffer));
      const transfer = [...inputs, ...[...buffers].filter((each) => each instanceof ArrayBuffer)];
      const { found, outputs, state } = await inTurn((remote) =>
        remote.ask(["run", sizes, inputs, layout, copy], transfer),
      );
      const copyOf = (/** @type {Port} */ port, /** @type {number} */ i) =>
        new build.arrays[port.dtype](outputs[i]);
      return { outputs: results(found, copyOf), state };
    },

    reset: () => call("onnc_reset"),

    async truncate(length) {
      ports.checkTruncation(length);
      await call("onnc_truncate", length);
    },

    close() {
      isClosed = true;
      if (local) clearTimeout(interrupt()); // Bun ends a worker only once its run is over.
      remote?.stop();
      local?.pool?.stop();
      local = remote = undefined;
    },
  };
}
