/** @import { Model } from "./api.mjs" */
/** @import { Build, Instance, Manifest, Port, Tensor, Values } from "./internal.mjs" */
import { fail } from "./files.mjs";

// NaN while a size is still a name.
/** @param {Port["shape"]} shape @returns {number} */
const product = (shape) => shape.reduce((/** @type {number} */ a, b) => a * Number(b), 1);
/** @type {<T>(ports: readonly Port[], make: (port: Port, i: number) => T) => Record<string, T>} */
const byName = (ports, make) =>
  Object.fromEntries(ports.map((port, i) => [port.name, make(port, i)]));

// A worklet has no `TextDecoder`, but any engine can read UTF-8 in a URL.
/** @param {Build} build @param {Instance} instance @param {number} status */
export function explain({ messages }, { memory, exports }, status) {
  let detail = "";
  for (const byte of exports.onnc_detail
    ? new Uint8Array(memory.buffer, exports.onnc_detail() >>> 0)
    : []) {
    if (!byte) break;
    detail += `%${byte.toString(16).padStart(2, "0")}`;
  }
  return messages[status] + (detail && `: ${decodeURIComponent(detail)}`);
}

// Gives each input as { data, shape }, after checking all but the sizes.
/**
 * @param {readonly Port[]} ports @param {any} feeds @param {Build["arrays"]} arrays
 * @param {(word: string) => number} indexOf @returns {Tensor[]}
 */
function checkFeeds(ports, feeds, arrays, indexOf) {
  const isBare = ArrayBuffer.isView(feeds) || Array.isArray(feeds);
  if (isBare && ports.length === 1) feeds = { [ports[0].name]: feeds };
  const names = ports.map((port) => port.name);
  const stranger = Object.keys(feeds).find((name) => !names.includes(name));
  if (stranger !== undefined)
    fail(
      `no input is named "${stranger}": the model takes ${JSON.stringify(names)}` +
        " (an input with an initializer, or given by --const, is compiled in)",
    );
  return ports.map(({ name, dtype }) => {
    const feed = (Object.hasOwn(feeds, name) && feeds[name]) || fail(`input "${name}" is missing`);
    let { data = feed, shape } = feed;
    if (dtype === "string") {
      if (!Array.isArray(data) || [...data].some((word) => typeof word !== "string"))
        fail(`input "${name}" takes a flat array of strings`);
      data = Int32Array.from(data, indexOf);
    }
    const wanted = arrays[dtype].name;
    const found = data?.[Symbol.toStringTag] ?? data?.constructor?.name;
    if (found === "Float16Array" && dtype === "float16") {
      data = new Uint16Array(data.buffer, data.byteOffset, data.length);
    } else if (found?.replace("Clamped", "") !== wanted) {
      fail(`input "${name}" is ${dtype}: it takes ${wanted}, not ${found}`);
    }
    if (dtype === "bool" && data.some((/** @type {number} */ value) => value > 1))
      fail(`input "${name}" takes only 0 and 1`);
    return { data, shape };
  });
}

// The sizes that shapes state, then those that the length of a bare array leaves no doubt about.
/**
 * @param {readonly Port[]} ports @param {Tensor[]} tensors
 * @param {(sizes: Map<string, number>) => void} assume Adds what it can once the lengths tell no more.
 */
function findSizes(ports, tensors, assume) {
  const sizes = new Map();
  ports.forEach((port, i) => {
    port.shape.forEach((axis, k) => {
      const size = tensors[i].shape?.[k];
      if (typeof axis === "string" && size !== undefined && !sizes.has(axis)) sizes.set(axis, size);
    });
  });
  /** @param {Port} port */
  const resolve = (port) => port.shape.map((axis) => sizes.get(axis) ?? axis);
  for (let known = -1; known !== sizes.size; ) {
    known = sizes.size;
    ports.forEach((port, i) => {
      const shape = resolve(port);
      const unknown = shape.filter((axis) => typeof axis === "string");
      const size =
        tensors[i].data.length / product(shape.filter((axis) => !unknown.includes(axis)));
      if (unknown.length === 1 && Number.isInteger(size)) sizes.set(unknown[0], size);
    });
    if (known === sizes.size) assume(sizes);
  }
  ports.forEach((port, i) => {
    const { data, shape } = tensors[i];
    const wanted = resolve(port);
    /** @param {string} why */
    const refuse = (why) => fail(`input "${port.name}" needs the shape [${wanted}]${why}`);
    if (shape && String(shape) !== String(wanted)) refuse(`, not [${shape}]`);
    if (Number.isNaN(product(wanted)))
      refuse(`, which ${data.length} values do not tell: pass { data, shape }`);
    if (data.length !== product(wanted)) refuse(`: ${product(wanted)} values, not ${data.length}`);
  });
  return sizes;
}

// What a model does with inputs and outputs, on whichever thread it runs.
/** @param {Build} build @param {Manifest} manifest */
export function createPorts(build, manifest) {
  const { inputs, outputs, dimensions, words = [], state = [] } = manifest;
  const given = dimensions.filter(({ name }) => inputs.some((port) => port.shape.includes(name)));
  const names = dimensions.map(({ name }) => name);
  const known = new Map(words.map((word, i) => [word, i]));
  /** @param {Port} port @param {Int32Array} table */
  const shapeOf = ({ shape, rank }, table) => {
    /** @param {number | string} axis */
    const sizeOf = (axis) => (typeof axis === "string" ? table[names.indexOf(axis)] : axis);
    return shape.map(sizeOf).slice(rank == null ? 0 : shape.length - sizeOf(rank));
  };
  /** @param {Map<string, any>} sizes @returns {number[]} */
  const checkSizes = (sizes) =>
    given.map(({ name, low, high }) => {
      const size = sizes.get(name);
      if (Number.isInteger(size) && size >= low && size <= high) return size;
      return fail(`size "${name}" is ${size}, but the model was built for ${low}..${high}`);
    });
  /** @param {Map<string, any>} sizes */
  const assume = (sizes) => build.open?.assumeAlike(dimensions, sizes);

  return {
    description: { inputs, outputs, dimensions, words, state },
    shapeOf,
    checkSizes,
    assume,

    /** @param {any} feeds */
    read(feeds) {
      // The strings that the model does not know are numbered on from its own, for one run.
      const others = new Map();
      for (const { input } of state)
        if (Object.hasOwn(feeds ?? {}, input))
          fail(`input "${input}" is state, which stays in the model and is not fed`);
      const tensors = checkFeeds(inputs, feeds ?? {}, build.arrays, (word) => {
        if (!known.has(word) && !others.has(word)) others.set(word, known.size + others.size);
        return known.get(word) ?? others.get(word);
      });
      return {
        sizes: checkSizes(findSizes(inputs, tensors, assume)),
        sources: tensors.map(({ data }) => data),
        /** @param {Int32Array} table @param {(port: Port, i: number) => Values} copyOf */
        results: (table, copyOf) =>
          byName(outputs, (port, i) => {
            const values = copyOf(port, i);
            const labels = port.dtype === "string" ? [...words, ...others.keys()] : port.labels;
            const data = labels ? Array.from(values, (value) => labels[value]) : values;
            return { data, shape: shapeOf(port, table) };
          }),
      };
    },

    stateLayout() {
      if (!state.length) fail("the model was built without state");
      const kinds = state.map(({ dtype }) => [dtype, build.arrays[dtype].name]);
      return { ties: state, names, kinds: Object.fromEntries(kinds) };
    },

    /** @param {number} length */
    checkTruncation(length) {
      if (!Number.isInteger(length) || length < 0 || length >= 2 ** 31)
        fail(`the length must be a whole number from 0 up, not ${String(length)}`);
      if (!state.length) fail(`${build.messages[12]}: the model was built without any`);
    },
  };
}

/** @param {Build} build @param {Manifest} manifest @param {Instance} [instance] @returns {Model} */
export function createModel(build, manifest, instance) {
  const { inputs, outputs, dimensions } = manifest;
  const { arrays, open } = build;
  const ports = createPorts(build, manifest);
  const live = () => instance ?? fail("the model is closed");
  let table = new Int32Array();
  let isPrepared = false;

  // The memory has a new buffer each time that it grows.
  const refresh = () => {
    const { memory, exports } = live();
    if (table.buffer !== memory.buffer)
      table = new Int32Array(memory.buffer, exports.onnc_sizes() >>> 0, dimensions.length);
  };
  /** @param {number} [status] */
  const check = (status) => {
    refresh();
    if (status) fail(explain(build, live(), status));
  };
  /** @param {Port} port */
  const shapeOf = (port) => ports.shapeOf(port, table);
  /** @type {(address: string) => (port: Port, i: number) => Values} */
  const viewAt = (address) => (port, i) =>
    new arrays[port.dtype](table.buffer, live().exports[address](i) >>> 0, product(shapeOf(port)));
  const inputView = viewAt("onnc_input");
  const outputView = viewAt("onnc_output");
  /** @param {number[]} sizes */
  const prepare = (sizes) => {
    refresh();
    for (let i = 0; i < sizes.length; i++) isPrepared &&= table[i] === sizes[i];
    if (isPrepared) return;
    table.set(sizes);
    check(live().exports.onnc_prepare?.());
    isPrepared = true;
  };
  const execute = () => check(live().exports.onnc_run());

  // Checks and writes the inputs, and gives the rest of the run.
  /** @param {any} feeds */
  const stage = (feeds) => {
    refresh();
    const { sizes, sources, results } = ports.read(feeds);
    // A view of the module's own memory could be overwritten before its turn came. Once a shared
    // memory has grown, its older buffers are other objects over the same bytes.
    const safe = sources.map((data) =>
      data.buffer === table.buffer || !(data.buffer instanceof ArrayBuffer) ? data.slice() : data,
    );
    prepare(sizes);
    for (const [i, port] of inputs.entries()) inputView(port, i).set(safe[i]);
    return () => {
      execute();
      return results(table, (port, i) => outputView(port, i).slice());
    };
  };

  return {
    ...ports.description,
    threads: live().pool?.threads ?? 1,

    run: (feeds) => stage(feeds)(),

    step(feeds, given) {
      const layout = ports.stateLayout();
      const call = (/** @type {string} */ name) => check(live().exports[name]());
      const { stepWithState } = /** @type {Required<Build>} */ (build);
      return stepWithState(layout, live(), /** @type {any} */ (given), call, stage(feeds));
    },

    views(named = {}) {
      const stated = new Map(Object.entries(named));
      ports.assume(stated);
      const sizes = ports.checkSizes(stated);
      const ready = () => prepare(sizes);
      const readInputs = () => byName(inputs, inputView);
      const readOutputs = () => ({
        outputs: byName(outputs, outputView),
        shapes: byName(outputs, shapeOf),
      });
      ready();
      const seen = table.slice();
      // Tells whether it changed the outputs' sizes.
      const run = () => {
        ready();
        execute();
        let resized = false;
        for (let i = sizes.length; i < seen.length; i++) resized ||= table[i] !== seen[i];
        seen.set(table);
        return resized;
      };
      if (open) return open.movingViews(outputs, { live, ready, run, readInputs, readOutputs });
      const views = {
        inputs: readInputs(),
        ...readOutputs(),
        run() {
          if (run()) Object.assign(views, readOutputs());
        },
      };
      return views;
    },

    reset() {
      live().exports.onnc_reset?.();
    },

    truncate(length) {
      ports.checkTruncation(length);
      check(live().exports.onnc_truncate(length));
    },

    close() {
      instance?.pool?.stop();
      instance = undefined;
      table = new Int32Array();
    },
  };
}
