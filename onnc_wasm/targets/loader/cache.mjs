// Keeps weights in the browser's Cache Storage. Where that is absent, refused or full, they are
// fetched as if there were none.

/** @import { OpenFile } from "./internal.mjs" */
import { isPlace, open } from "./files.mjs";

const MONTH = 30 * 24 * 3600 * 1000;
/** @type {Map<string, Promise<unknown>>} By URL, so that loads at the same time fetch it once. */
const arriving = new Map();

/** @param {any} source @param {string} key @returns {Promise<OpenFile>} */
export async function openCached(source, key) {
  source = await source;
  let cache;
  let url = "";
  try {
    if (globalThis.isSecureContext && isPlace(source)) url = new Request(source).url;
    if (/^https?:/.test(url)) cache = await caches.open("onnc-wasm");
  } catch {}
  if (!cache) return open(source, "weights");
  // A key must look like a URL. This one is never fetched.
  const request = new Request(`https://onnc-wasm.invalid/${key}`, {
    headers: { source: url, stored: String(Date.now()) },
  });
  const opening = Promise.resolve(arriving.get(url)).then(() => findOrFetch(cache, request, url));
  const stored = opening.then((file) => file.storing).catch(() => {});
  arriving.set(url, stored);
  return {
    ...(await opening),
    evict: () => stored.then(() => cache.delete(request)).catch(() => {}),
  };
}

/** @param {Cache} cache @param {Request} request @param {string} url @returns {Promise<OpenFile>} */
async function findOrFetch(cache, request, url) {
  const response = await cache.match(request).catch(() => {});
  if (response) return { name: url, response, close: () => response.body?.cancel() };
  const file = /** @type {OpenFile & { response: Response }} */ (await open(url, "weights"));
  const copy = new Response(file.response.clone().body);
  const store = async () => {
    // Nothing else would ever remove the weights of a site's earlier builds.
    for (const old of await cache.keys()) {
      const age = Date.now() - Number(old.headers.get("stored"));
      if (old.headers.get("source") === url || age > MONTH) await cache.delete(old);
    }
    await cache.put(request, copy);
  };
  return { ...file, storing: store().catch(() => {}) };
}
