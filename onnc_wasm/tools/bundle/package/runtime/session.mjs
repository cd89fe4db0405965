// onnxruntime's InferenceSession and env.

/** @import { Entry, Feeds, Model, Plain } from "./entries.mjs" */
import { Caches, linkOf } from "./caches.mjs";
import { findEntry } from "./finding.mjs";
import { adapters } from "./operators.mjs";
import { Tensor } from "./tensor.mjs";

export const env = {
  logLevel: "warning",
  /** @type {{ numThreads?: number, proxy?: boolean, worker?: boolean }} */
  wasm: {},
  webgl: {},
  webgpu: {},
  // Where there is a version `web`, transformers.js downloads onnxruntime's module of that version.
  versions: { common: "onnc-wasm" },
};

// As onnxruntime-web chooses. The loader uses one where the build or the page allows no more.
function threadCount() {
  const { numThreads = 0 } = env.wasm;
  if (Number.isInteger(numThreads) && numThreads > 0) return numThreads;
  return Math.min(4, Math.ceil((globalThis.navigator?.hardwareConcurrency ?? 1) / 2));
}

const isObject = (value) => typeof value === "object" && value !== null;
const ignore = () => {};

/** @param {Tensor} tensor @returns {Plain} */
const plainOf = ({ data, dims }) => ({ data, shape: [...dims] });

/** @param {string} name @param {Tensor} target @param {Tensor} result */
function copyInto(name, target, result) {
  if (target.type !== result.type || String(target.dims) !== String(result.dims))
    throw new Error(
      `output "${name}" is ${result.type} [${result.dims}], not ${target.type} [${target.dims}]`,
    );
  if (result.type === "string") Object.assign(target.data, result.data);
  else target.data.set(result.data);
  return target;
}

export class InferenceSession {
  #entry;
  /** @type {{ model: Model, caches: Caches } | undefined} */
  #loaded;
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();

  /** @param {Entry} entry @param {Model} model */
  constructor(entry, model) {
    this.#entry = entry;
    this.#loaded = { model, caches: new Caches(model) };
    this.inputMetadata = entry.inputs.map((port) => ({ ...port, shape: [...port.shape] }));
    this.outputMetadata = entry.outputs.map((port) => ({ ...port, shape: [...port.shape] }));
    this.inputNames = entry.inputs.map(({ name }) => name);
    this.outputNames = entry.outputs.map(({ name }) => name);
  }

  static async create(source, ...rest) {
    if (source?.href) source = source.href;
    if (/ArrayBuffer$/.test(source?.[Symbol.toStringTag]))
      source = new Uint8Array(source, ...rest.filter((value) => typeof value === "number"));
    if (typeof source !== "string" && !ArrayBuffer.isView(source))
      throw new TypeError("a session is created from a URL, a path or bytes");
    const entry = await findEntry(source, rest.find(isObject)?.externalData ?? []);
    // A library that sees `proxy` clones its feeds, since onnxruntime would take them away.
    const worker = Boolean(env.wasm.worker || env.wasm.proxy);
    const model = await entry.load({ threads: threadCount(), worker });
    return new InferenceSession(entry, model);
  }

  async run(feeds, ...rest) {
    const { model, caches } = this.#live();
    const fetches = this.#fetches(rest[0]);
    if (rest.some((options) => options?.activeLoraAdapters?.length))
      throw new Error("LoRA adapters are not supported: merge them into the model");
    if (rest.some((options) => options?.terminate === true))
      throw new Error("the run was not started, since its options say `terminate`");
    this.#check(feeds);
    const { inputs, outputs, scalars, operator = "" } = this.#entry;
    const pasts = model.state.map(({ input }) => linkOf(feeds[input]) ?? plainOf(feeds[input]));
    const tied = new Set(model.state.map(({ input }) => input));
    /** @type {Feeds} */
    const fed = Object.create(null);
    for (const { name } of inputs.filter(({ name }) => !tied.has(name))) {
      fed[name] = plainOf(feeds[name]);
      // onnxruntime takes a scalar in any shape.
      if (scalars.includes(name) && fed[name].data.length === 1) fed[name].shape = [];
    }

    const results = await this.#inTurn(() => {
      if (tied.size) return caches.run(fed, pasts);
      const run = async (/** @type {Feeds} */ values) => model.run(values);
      return adapters[operator]?.(fed, run) ?? run(fed);
    });
    const wanted = fetches
      ? [...fetches.keys()].flatMap((name) => outputs.filter((port) => port.name === name))
      : outputs;
    return Object.fromEntries(
      wanted.map(({ name, type }) => {
        const [result, target] = [results[name], fetches?.get(name)];
        const tensor = "dims" in result ? result : new Tensor(type, result.data, result.shape);
        return [name, target ? copyInto(name, target, tensor) : tensor];
      }),
    );
  }

  async release() {
    const loaded = this.#loaded;
    this.#loaded = undefined;
    await this.#inTurn(() => loaded?.model.close());
  }

  startProfiling() {}

  endProfiling() {}

  #live() {
    if (this.#loaded) return this.#loaded;
    throw new Error("the session is released");
  }

  // A run must know which caches the one before it left in the module.
  /** @template Result @param {() => Result} work */
  #inTurn(work) {
    const result = this.#queue.then(work);
    this.#queue = result.then(ignore, ignore);
    return result;
  }

  #check(feeds) {
    if (!isObject(feeds) || Array.isArray(feeds) || feeds instanceof Tensor)
      throw new TypeError("the feeds must be an object with a tensor for each input's name");
    const { inputs } = this.#entry;
    for (const { name, type } of inputs) {
      const tensor = Object.hasOwn(feeds, name) ? feeds[name] : undefined;
      if (tensor === undefined) throw new Error(`input "${name}" is missing in the feeds`);
      if (!Array.isArray(tensor?.dims)) throw new TypeError(`input "${name}" is not a tensor`);
      if (tensor.type !== type) throw new Error(`input "${name}" is ${type}, not ${tensor.type}`);
    }
    const names = Object.keys(feeds);
    if (names.length === inputs.length) return;
    const stranger = names.find((name) => !inputs.some((port) => port.name === name));
    throw new Error(
      `no input is named "${stranger}": the model takes ${JSON.stringify(this.inputNames)}` +
        " (an input with an initializer is compiled in)",
    );
  }

  // An object that names no output is the run's options.
  /** @returns {Map<string, Tensor | null> | undefined} */
  #fetches(given) {
    if (given === undefined) return undefined;
    if (!isObject(given) || given instanceof Tensor || given.length === 0)
      throw new TypeError("the fetches must be a list of outputs' names, or an object by name");
    const isOutput = (name) => this.#entry.outputs.some((port) => port.name === name);
    if (Array.isArray(given)) {
      for (const name of given)
        if (!isOutput(name)) throw new RangeError(`no output is named "${name}"`);
      return new Map(given.map((name) => [name, null]));
    }
    const named = Object.entries(given).filter(
      ([name, value]) => isOutput(name) && (value === null || value instanceof Tensor),
    );
    return named.length ? new Map(named) : undefined;
  }
}
