/** @import { Model } from "./api.mjs" */
/** @import { Build, Instance, Manifest, Port, Tensor, Values } from "./internal.mjs" */
import { fail } from "./files.mjs";

// NaN while a size is still a name.
/** @param {Port["shape"]} shape @returns {number} */
const product = (shape) => shape.reduce((/** @type {number} */ a, b) => a * Number(b), 1);
/** @type {<T>(ports: readonly Port[], make: (port: Port, i: number) => T) => Record<string, T>} */
const byName = (ports, make) =>
  Object.fromEntries(ports.map((port, i) => [port.name, make(port, i)]));

// Gives each input as { data, shape }, after checking all but the sizes.
/** @type {(ports: readonly Port[], feeds: any, arrays: Build["arrays"]) => Tensor[]} */
function checkFeeds(ports, feeds, arrays) {
  if (ArrayBuffer.isView(feeds) && ports.length === 1) feeds = { [ports[0].name]: feeds };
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
/** @type {(ports: readonly Port[], tensors: Tensor[]) => Map<string, number>} */
function findSizes(ports, tensors) {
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
  }
  ports.forEach((port, i) => {
    const { data, shape } = tensors[i];
    const wanted = resolve(port);
    const needs = `input "${port.name}" needs the shape [${wanted}]`;
    if (shape && String(shape) !== String(wanted)) fail(`${needs}, not [${shape}]`);
    if (Number.isNaN(product(wanted)))
      fail(`${needs}, which ${data.length} values do not tell: pass { data, shape }`);
    if (data.length !== product(wanted))
      fail(`${needs}: ${product(wanted)} values, not ${data.length}`);
  });
  return sizes;
}

/** @param {Build} build @param {Manifest} manifest @param {Instance} [instance] @returns {Model} */
export function createModel({ arrays, messages }, { inputs, outputs, dimensions }, instance) {
  const given = dimensions.filter(({ name }) => inputs.some((port) => port.shape.includes(name)));
  const names = dimensions.map(({ name }) => name);
  const live = () => instance ?? fail("the model is closed");
  let table = new Int32Array(live().buffer, live().exports.onnc_sizes() >>> 0, names.length);

  /** @param {Port} port */
  const shapeOf = (port) =>
    port.shape.map((axis) => (typeof axis === "string" ? table[names.indexOf(axis)] : axis));
  /** @type {(address: string) => (port: Port, i: number) => Values} */
  const viewAt = (address) => (port, i) => {
    const { buffer, exports } = live();
    return new arrays[port.dtype](buffer, exports[address](i) >>> 0, product(shapeOf(port)));
  };
  const inputView = viewAt("onnc_input");
  const outputView = viewAt("onnc_output");
  /** @param {Map<string, any>} sizes */
  const setSizes = (sizes) => {
    const checked = given.map(({ name, low, high }) => {
      const size = sizes.get(name);
      if (Number.isInteger(size) && size >= low && size <= high) return size;
      return fail(`size "${name}" is ${size}, but the model was built for ${low}..${high}`);
    });
    table.set(checked);
  };
  const execute = () => {
    const status = live().exports.onnc_run();
    if (status) fail(messages[status]);
  };

  return {
    inputs,
    outputs,
    dimensions,
    threads: live().pool?.threads ?? 1,

    run(feeds = {}) {
      const { buffer } = live();
      const tensors = checkFeeds(inputs, feeds ?? {}, arrays);
      setSizes(findSizes(inputs, tensors));
      // A view of the module's own memory could be overwritten before its turn came.
      const sources = tensors.map(({ data }) => (data.buffer === buffer ? data.slice() : data));
      for (const [i, port] of inputs.entries()) inputView(port, i).set(sources[i]);
      execute();
      return byName(outputs, (port, i) => {
        const values = outputView(port, i);
        const { labels } = port;
        const data = labels ? Array.from(values, (value) => labels[value]) : values.slice();
        return { data, shape: shapeOf(port) };
      });
    },

    views(sizes = {}) {
      live();
      setSizes(new Map(Object.entries(sizes)));
      const seen = table.slice();
      const views = {
        inputs: byName(inputs, inputView),
        outputs: byName(outputs, outputView),
        shapes: byName(outputs, shapeOf),
        run() {
          for (let i = 0; i < given.length; i++) table[i] = seen[i];
          execute();
          for (let i = given.length; i < seen.length; i++) if (table[i] !== seen[i]) resize();
        },
      };
      const resize = () => {
        seen.set(table);
        views.outputs = byName(outputs, outputView);
        views.shapes = byName(outputs, shapeOf);
      };
      return views;
    },

    close() {
      instance?.pool?.stop();
      instance = undefined;
      table = new Int32Array();
    },
  };
}
