// Finds the build that was made from a file, by that file's content.

/** @import { Entry } from "./entries.mjs" */
import { entries } from "./entries.mjs";

const STAND_IN = /^onnc-wasm stand-in for (\w+)\n/;

/** @param {Uint8Array} bytes */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

/** @param {any} source A URL, a path, a Blob or bytes. @returns {Promise<Uint8Array>} */
async function read(source) {
  if (ArrayBuffer.isView(source))
    return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (typeof source !== "string") return new Uint8Array((await source.arrayBuffer?.()) ?? source);
  const { process, location } = globalThis;
  const isUrl = /^(https?|data|blob):/.test(source);
  const isFileUrl = source.startsWith("file:");
  try {
    if (process?.versions?.node && (isFileUrl || !(location || isUrl))) {
      // Written so that bundlers do not see an import of Node's modules.
      const id = "node:fs/promises";
      const fs =
        process.getBuiltinModule?.(id) ??
        (await import(/* webpackIgnore: true */ /* @vite-ignore */ id));
      return await fs.readFile(isFileUrl ? new URL(source) : source);
    }
    const response = await fetch(source);
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return new Uint8Array(await response.arrayBuffer());
  } catch (cause) {
    throw new Error(`${source}: cannot be read: ${/** @type {Error} */ (cause).message}`, {
      cause,
    });
  }
}

/** @param {Uint8Array} bytes */
async function sha256(bytes) {
  if (!globalThis.crypto?.subtle)
    throw new Error(
      "a page without HTTPS cannot tell a model by its hash: give the stand-in in the bundle's models/",
    );
  const unshared = bytes.buffer instanceof ArrayBuffer ? bytes : new Uint8Array(bytes);
  return hex(new Uint8Array(await crypto.subtle.digest("SHA-256", /** @type {any} */ (unshared))));
}

// One graph may have been trained to several sets of weights.
/** @param {Entry} entry @param {string | ArrayBufferView} source @param {any[]} externalData */
async function hasItsData({ data = {}, key }, source, externalData) {
  const plain = (/** @type {string} */ path) => path.replace(/^\.\//, "");
  for (const [name, digest] of Object.entries(data)) {
    const given = externalData.find((file) => plain(file.path ?? file) === plain(name));
    const beside = typeof source === "string" && source.replace(/[^/\\]*$/, () => name);
    if (!given && !beside)
      throw new Error(`the model's weights are in ${name}: give that in externalData`);
    const bytes = await read(given?.data ?? given ?? beside);
    if (keyIn(bytes) !== key && (await sha256(bytes)) !== digest) return false;
  }
  return true;
}

/** @param {Uint8Array} bytes */
const openingOf = (bytes) => String.fromCharCode(...bytes.subarray(0, 64));
/** @param {Uint8Array} bytes */
const keyIn = (bytes) => STAND_IN.exec(openingOf(bytes))?.[1];

/** @param {string | ArrayBufferView} source @param {any[]} externalData @returns {Promise<Entry>} */
export async function findEntry(source, externalData) {
  const bytes = await read(source);
  const key = keyIn(bytes);
  let digest;
  for (const entry of entries) {
    if (key && entry.key === key) return entry;
    if (entry.hex?.length === 2 * bytes.length && entry.hex === hex(bytes)) return entry;
    if (entry.size !== bytes.length) continue;
    digest ??= await sha256(bytes);
    if (entry.sha256 === digest && (await hasItsData(entry, source, externalData))) return entry;
  }

  const isPath = typeof source === "string" && !/^(data|blob):/.test(source);
  const subject = isPath ? source : `a model of ${bytes.length} bytes`;
  if (/^[\s\xef\xbb\xbf]*</.test(openingOf(bytes)))
    throw new Error(`${subject} is an HTML page: is the model served at this address?`);
  const held = `this bundle, which has ${entries.flatMap(({ name }) => name ?? []).join(", ")}`;
  if (key)
    throw new Error(
      `${subject} is a stand-in for no model of ${held}. It is of another bundle, or an older one in a cache`,
    );
  const file = isPath && !/^\w+:\/\//.test(source) ? source : "MODEL.onnx";
  throw new Error(
    `${subject} is not in ${held}. Bundle it with those: onnc-wasm bundle ${file} ... -o DIR` +
      " (for transformers.js, name the model's folder or repository, and its --dtype)",
  );
}
