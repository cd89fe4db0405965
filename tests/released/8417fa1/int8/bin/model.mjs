// Loads a model compiled by onnc-wasm. Generated: build again rather than edit.

// Bundlers follow URLs written just so. They are made on demand: a worklet has no `URL`.
const FILES = {
  relaxed: () => new URL("./model.relaxed.wasm", import.meta.url),
  simd: () => new URL("./model.wasm", import.meta.url),
  weights: () => new URL("./model.weight", import.meta.url),
};
const ARRAYS = { float32: Float32Array };
const MESSAGES = [
  "no error",
  "these are not the weights of this build",
  "the weights are damaged: their checksum is wrong",
  "the weights have not been loaded",
  "a size is out of the range that the model was built for",
  "the sizes of the inputs do not fit together",
  "an index is out of range",
  "integer division by zero",
  "a loop ran past its limit",
  "a worker thread died: load the model again",
];

export async function load({ wasm, weights, onProgress } = {}) {
  wasm ??= pick(FILES.relaxed, FILES.simd)();
  // The weights are on their way while the module compiles; their failure is reported in turn.
  const opening = open(weights ?? FILES.weights(), "weights");
  opening.catch(() => {});
  try {
    const { module, manifest } = await compile(await wasm);
    const { exports } = await WebAssembly.instantiate(module);
    const { buffer } = exports.memory;
    const file = await opening;
    const room = new Uint8Array(buffer, exports.onnc_weights() >>> 0, manifest.weight_bytes);
    await readWeights(file, room, onProgress);
    const status = exports.onnc_init();
    if (status) fail(`${file.name}: ${MESSAGES[status]}`);
    return createModel(manifest, exports, buffer);
  } finally {
    opening.then((file) => file.close?.()).catch(() => {});
  }
}

function fail(message, cause) {
  throw new Error(cause ? `${message}: ${cause.message}` : message, cause && { cause });
}

// Asks the engine about a module of one relaxed SIMD instruction, so that only one is fetched.
function pick(relaxed, simd) {
  const probe = [
    0, 97, 115, 109, 1, 0, 0, 0, 1, 4, 1, 96, 0, 0, 3, 2, 1, 0, 10, 9, 1, 7, 0, 0, 253, 129, 2, 26, 11,
  ];
  return !simd || (relaxed && WebAssembly.validate(new Uint8Array(probe))) ? relaxed : simd;
}

// Written so that bundlers do not see an import of Node's modules.
const builtin = (id) =>
  globalThis.process.getBuiltinModule?.(id) ?? import(/* webpackIgnore: true */ /* @vite-ignore */ id);
const hasNode = () => Boolean(globalThis.process?.versions?.node);
// Electron and jsdom have both Node and a page.
const inNode = () => hasNode() && !globalThis.location;
const isFile = (place) => (place.startsWith("file:") ? hasNode() : inNode() && !/^(https?|data|blob):/.test(place));
const startsWith = (bytes, text) => [...text].every((letter, i) => bytes[i] === letter.charCodeAt(0));

// Gives { name } with { bytes }, { response } or { fs, fd }. Types are told by their fields,
// because the mere mention of `Response` makes Node load its HTTP client.
async function open(source, name) {
  source = await source;
  if (source.byteLength !== undefined) {
    const view = source.buffer ? source : new Uint8Array(source);
    return { name, bytes: new Uint8Array(view.buffer, view.byteOffset, view.byteLength) };
  }
  const isPlace = typeof source === "string" || source.href;
  if (!isPlace && source.ok === undefined) fail(`${name} must be a URL, a path, bytes or a Response`);
  const place = isPlace ? String(source) : source.url;
  if (place && !place.startsWith("data:")) name = place;
  try {
    if (isPlace && isFile(place)) {
      const fs = await builtin("node:fs");
      const fd = fs.openSync(place.startsWith("file:") ? new URL(place) : place);
      return { name, fs, fd, close: () => fs.closeSync(fd) };
    }
    const response = isPlace ? await fetch(source) : source;
    if (!response.ok) fail(`HTTP ${response.status}`);
    return { name, response, close: () => response.body?.cancel() };
  } catch (error) {
    fail(`${name}: cannot be read`, error);
  }
}

function checkMagic(name, bytes, magic, kind) {
  if (startsWith(bytes, magic)) return;
  const isPage = /^[\s\xef\xbb\xbf]*</.test(String.fromCharCode(...bytes.subarray(0, 64)));
  fail(`${name}: not ${kind}${isPage ? ", but an HTML page: is it served at this address?" : ""}`);
}

async function compile(source) {
  let module = source;
  let name = "wasm";
  if (!(source instanceof WebAssembly.Module)) {
    const file = await open(source, name);
    name = file.name;
    let bytes;
    try {
      bytes = file.bytes ?? file.fs?.readFileSync(file.fd) ?? new Uint8Array(await file.response.arrayBuffer());
    } catch (error) {
      fail(`${name}: cannot be read`, error);
    } finally {
      if (file.fs) file.close();
    }
    checkMagic(name, bytes, "\0asm", "a WebAssembly module");
    module = await WebAssembly.compile(bytes).catch((error) => fail(`${name}: cannot be compiled`, error));
  }
  const [section] = WebAssembly.Module.customSections(module, "onnc");
  if (!section) fail(`${name}: not built by onnc-wasm`);
  let json = "";
  for (const byte of new Uint8Array(section)) json += String.fromCharCode(byte);
  const manifest = JSON.parse(json);
  if (manifest.format !== 1 || manifest.name !== "model") {
    fail(`${name}: belongs to another build`);
  }
  return { module, manifest };
}

// Fills `room`, a view of the module's memory, without ever holding a second copy.
async function readWeights({ name, bytes, response, fs, fd }, room, onProgress) {
  const total = room.length;
  let loaded = 0;
  const advance = (count) => {
    loaded += count;
    if (count && loaded <= total) onProgress?.({ loaded, total });
  };
  const append = (chunk) => {
    room.set(chunk.subarray(0, total - loaded), loaded);
    advance(chunk.length);
  };
  try {
    if (bytes) {
      append(bytes);
    } else if (response) {
      const reader = response.body.getReader();
      for (let next; loaded <= total && !(next = await reader.read()).done; ) append(next.value);
      reader.releaseLock();
    } else {
      const size = fs.fstatSync(fd).size;
      for (let count = 1; count && loaded < total; advance(count)) {
        const slice = [fd, room, loaded, Math.min(total - loaded, 1 << 24), loaded];
        // A small file is read before a thread could be woken to do it.
        count = total < 1 << 20 ? fs.readSync(...slice) : await new Promise((resolve, reject) =>
          fs.read(...slice, (error, count) => (error ? reject(error) : resolve(count))));
      }
      if (size > total) loaded = size;
    }
  } catch (error) {
    fail(`${name}: cannot be read`, error);
  }
  checkMagic(name, room, "ONNCWGT\0", "a weight file");
  if (loaded === total) return;
  const declared = Number(new DataView(room.buffer, room.byteOffset).getBigUint64(16, true));
  if (loaded >= 24 && declared !== total) fail(`${name}: ${MESSAGES[1]}`);
  fail(`${name}: ${loaded < total ? `cut short, at ${loaded} of` : "longer than its"} ${total} bytes`);
}

const product = (shape) => shape.reduce((a, b) => a * b, 1);
const byName = (ports, make) => Object.fromEntries(ports.map((port, i) => [port.name, make(port, i)]));

// Gives each input as { data, shape }, after checking all but the sizes.
function checkFeeds(ports, feeds) {
  if (ArrayBuffer.isView(feeds) && ports.length === 1) feeds = { [ports[0].name]: feeds };
  const names = ports.map((port) => port.name);
  const stranger = Object.keys(feeds).find((name) => !names.includes(name));
  if (stranger !== undefined) fail(`no input is named "${stranger}": the model takes ${JSON.stringify(names)}`);
  return ports.map(({ name, dtype }) => {
    const feed = (Object.hasOwn(feeds, name) && feeds[name]) || fail(`input "${name}" is missing`);
    let { data = feed, shape } = feed;
    const wanted = ARRAYS[dtype].name;
    const found = data?.[Symbol.toStringTag] ?? data?.constructor?.name;
    if (found === "Float16Array" && dtype === "float16") {
      data = new Uint16Array(data.buffer, data.byteOffset, data.length);
    } else if (found?.replace("Clamped", "") !== wanted) {
      fail(`input "${name}" is ${dtype}: it takes ${wanted}, not ${found}`);
    }
    if (dtype === "bool" && data.some((value) => value > 1)) fail(`input "${name}" takes only 0 and 1`);
    return { data, shape };
  });
}

// The sizes that shapes state, then those that the length of a bare array leaves no doubt about.
function findSizes(ports, tensors) {
  const sizes = new Map();
  ports.forEach((port, i) => port.shape.forEach((axis, k) => {
    const size = tensors[i].shape?.[k];
    if (typeof axis === "string" && size !== undefined && !sizes.has(axis)) sizes.set(axis, size);
  }));
  const resolve = (port) => port.shape.map((axis) => sizes.get(axis) ?? axis);
  for (let known; known !== sizes.size; ) {
    known = sizes.size;
    ports.forEach((port, i) => {
      const shape = resolve(port);
      const unknown = shape.filter((axis) => typeof axis === "string");
      const size = tensors[i].data.length / product(shape.filter((axis) => !unknown.includes(axis)));
      if (unknown.length === 1 && Number.isInteger(size)) sizes.set(unknown[0], size);
    });
  }
  ports.forEach((port, i) => {
    const { data, shape } = tensors[i];
    const wanted = resolve(port);
    const needs = `input "${port.name}" needs the shape [${wanted}]`;
    if (shape && String(shape) !== String(wanted)) fail(`${needs}, not [${shape}]`);
    if (Number.isNaN(product(wanted))) fail(`${needs}, which ${data.length} values do not tell: pass { data, shape }`);
    if (data.length !== product(wanted)) fail(`${needs}: ${product(wanted)} values, not ${data.length}`);
  });
  return sizes;
}

function createModel({ inputs, outputs, dimensions }, exports, buffer) {
  const given = dimensions.filter(({ name }) => inputs.some((port) => port.shape.includes(name)));
  const slots = new Map(dimensions.map(({ name }, i) => [name, i]));
  let table = new Int32Array(buffer, exports.onnc_sizes() >>> 0, dimensions.length);

  const checkOpen = () => exports ?? fail("the model is closed");
  const shapeOf = (port) => port.shape.map((axis) => (slots.has(axis) ? table[slots.get(axis)] : axis));
  const view = (port, address) => new ARRAYS[port.dtype](buffer, address >>> 0, product(shapeOf(port)));
  const inputView = (port, i) => view(port, exports.onnc_input(i));
  const outputView = (port, i) => view(port, exports.onnc_output(i));
  const setSizes = (sizes) => {
    table.set(given.map(({ name, low, high }) => {
      const size = sizes.get(name);
      if (Number.isInteger(size) && size >= low && size <= high) return size;
      fail(`size "${name}" is ${size}, but the model was built for ${low}..${high}`);
    }));
  };
  const execute = () => {
    const status = exports.onnc_run();
    if (status) fail(MESSAGES[status]);
  };

  return {
    inputs,
    outputs,
    dimensions,
    threads: 1,

    run(feeds = {}) {
      checkOpen();
      const tensors = checkFeeds(inputs, feeds ?? {});
      setSizes(findSizes(inputs, tensors));
      // A view of the module's own memory could be overwritten before its turn came.
      const arrays = tensors.map(({ data }) => (data.buffer === buffer ? data.slice() : data));
      inputs.forEach((port, i) => inputView(port, i).set(arrays[i]));
      execute();
      return byName(outputs, (port, i) => {
        const values = outputView(port, i);
        const data = port.labels ? Array.from(values, (value) => port.labels[value]) : values.slice();
        return { data, shape: shapeOf(port) };
      });
    },

    views(sizes = {}) {
      checkOpen();
      setSizes(new Map(Object.entries(sizes)));
      const seen = table.slice();
      const views = {
        inputs: byName(inputs, inputView),
        outputs: byName(outputs, outputView),
        shapes: byName(outputs, shapeOf),
        run() {
          checkOpen();
          for (let i = 0; i < given.length; i++) table[i] = seen[i];
          execute();
          for (let i = given.length; i < seen.length; i++) if (table[i] !== seen[i]) return resize();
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
      exports = buffer = table = undefined;
    },
  };
}
