/** @import { Build, Manifest, OpenFile } from "./internal.mjs" */

/** @param {string} message @param {any} [cause] @returns {never} */
export function fail(message, cause) {
  throw new Error(cause ? `${message}: ${cause.message}` : message, cause && { cause });
}

// Written so that bundlers do not see an import of Node's modules.
/** @type {(id: string) => any} */
export const builtin = (id) =>
  globalThis.process.getBuiltinModule?.(id) ??
  import(/* webpackIgnore: true */ /* @vite-ignore */ id);
const hasNode = () => Boolean(globalThis.process?.versions?.node);
// Electron and jsdom have both Node and a page.
const inNode = () => hasNode() && !globalThis.location;
// Deno may have a location too, but its web workers would keep the process alive.
export const hasNodeWorkers = () =>
  hasNode() && (inNode() || "Deno" in globalThis || typeof Worker === "undefined");
/** @param {any} source */
export const isPlace = (source) => typeof source === "string" || Boolean(source?.href);
/** @param {string} place */
const isFile = (place) =>
  place.startsWith("file:") ? hasNode() : inNode() && !/^(https?|data|blob):/.test(place);

// Types are told by their fields: the mere mention of `Response` makes Node load its HTTP client.
/** @param {any} source @param {string} name @returns {Promise<OpenFile>} */
export async function open(source, name) {
  source = await source;
  if (source.byteLength !== undefined) {
    const view = source.buffer ? source : new Uint8Array(source);
    return { name, bytes: new Uint8Array(view.buffer, view.byteOffset, view.byteLength) };
  }
  if (!isPlace(source) && source.ok === undefined)
    fail(`${name} must be a URL, a path, bytes or a Response`);
  const place = isPlace(source) ? String(source) : source.url;
  if (place && !place.startsWith("data:")) name = place;
  try {
    if (isPlace(source) && isFile(place)) {
      const fs = await builtin("node:fs");
      const fd = fs.openSync(place.startsWith("file:") ? new URL(place) : place);
      return { name, fs, fd, close: () => fs.closeSync(fd) };
    }
    const response = isPlace(source) ? await fetch(source) : source;
    if (!response.ok) fail(`HTTP ${response.status}`);
    return { name, response, close: () => response.body?.cancel() };
  } catch (error) {
    fail(`${name}: cannot be read`, error);
  }
}

/** @type {(name: string, bytes: Uint8Array, magic: string, kind: string) => void} */
export function checkMagic(name, bytes, magic, kind) {
  const start = String.fromCharCode(...bytes.subarray(0, 64));
  if (start.startsWith(magic)) return;
  const isPage = /^[\s\xef\xbb\xbf]*</.test(start);
  fail(`${name}: not ${kind}${isPage ? ", but an HTML page: is it served at this address?" : ""}`);
}

/** @param {OpenFile} file */
async function readModule(file) {
  try {
    if ("bytes" in file) return file.bytes;
    if ("fs" in file) return file.fs.readFileSync(file.fd);
    return new Uint8Array(await file.response.arrayBuffer());
  } catch (error) {
    fail(`${file.name}: cannot be read`, error);
  } finally {
    if ("fs" in file) file.close?.();
  }
}

/** @param {any} source @param {Build} build */
export async function compile(source, build) {
  let module = source;
  let name = "wasm";
  if (!(source instanceof WebAssembly.Module)) {
    const file = await open(source, name);
    name = file.name;
    const bytes = await readModule(file);
    checkMagic(name, bytes, "\0asm", "a WebAssembly module");
    module = await WebAssembly.compile(bytes).catch((error) =>
      fail(`${name}: cannot be compiled`, error),
    );
  }
  const [section] = WebAssembly.Module.customSections(module, "onnc");
  if (!section) fail(`${name}: not built by onnc-wasm`);
  let json = "";
  for (const byte of new Uint8Array(section)) json += String.fromCharCode(byte);
  /** @type {Manifest} */
  const manifest = JSON.parse(json);
  if (manifest.format !== build.format || manifest.name !== build.name) {
    fail(`${name}: belongs to another build`);
  }
  return { module, manifest };
}
