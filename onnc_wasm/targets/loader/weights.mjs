/** @import { Build, Host, Manifest, OpenFile, Settings } from "./internal.mjs" */
import { openCached } from "./cache.mjs";
import { checkMagic, fail, open } from "./files.mjs";

const CHUNK_BYTES = 1 << 22; // Copied in a few milliseconds.

// Starts to fetch the weights. Each part is opened while the one before it is read.
/** @param {Build} build @param {Settings} settings */
export function openWeights(build, { weights, cache, onProgress }) {
  const sources = [weights ?? build.weights()].flat();
  /** @type {Promise<OpenFile>[]} */
  const opened = [];
  /** @param {number} i */
  const request = (i) => {
    if (i >= sources.length) return;
    const key = `${build.hash}/${i + 1}-of-${sources.length}`;
    opened[i] ??= cache ? openCached(sources[i], key) : open(sources[i], "weights");
    opened[i].catch(() => {}); // Its failure is reported in turn.
  };
  const close = () => {
    for (const file of opened.splice(0)) file.then(release).catch(() => {});
  };
  request(0);

  /** @param {Host} host @param {Manifest} manifest */
  async function readInto(host, manifest, mayRetry = true) {
    const total = manifest.weight_bytes;
    const step = (sources.length > 1 && manifest.part_bytes) || total;
    const count = Math.ceil(total / (manifest.part_bytes || total));
    if (sources.length !== 1 && sources.length !== count)
      fail(`weights has ${sources.length} parts, but this build has ${count}`);
    /** @type {OpenFile[]} */
    const files = [];
    let suspects = files;
    try {
      for (let i = 0; i < sources.length; i++) {
        suspects = [];
        request(i);
        request(i + 1);
        files.push(await opened[i]);
        suspects = [files[i]];
        const part = { offset: i * step, size: Math.min(step, total - i * step), total };
        await readPart(files[i], part, host, build.messages, onProgress);
        release(files[i]);
      }
      suspects = files;
      const complaint = await host.call("onnc_init");
      if (complaint) fail(`${files[0].name}: ${complaint}`);
      await Promise.all(files.map((file) => file.storing));
    } catch (error) {
      close();
      await Promise.all(suspects.map((file) => file.evict?.()));
      // A bad copy in the cache is no reason to fail.
      if (!mayRetry || !suspects.some((file) => file.evict && !file.storing)) throw error;
      await readInto(host, manifest, false);
    }
  }
  return { readInto, close };
}

/** @param {OpenFile} file */
function release(file) {
  Promise.resolve(file.close?.()).catch(() => {});
  file.close = undefined;
}

// Never holds a second copy of the weights.
/**
 * @param {OpenFile} file @param {{ offset: number, size: number, total: number }} part
 * @param {Host} host @param {string[]} messages @param {Settings["onProgress"]} onProgress
 */
async function readPart(file, { offset, size, total }, host, messages, onProgress) {
  const { name } = file;
  const header = new Uint8Array(64);
  let read = 0;
  try {
    for await (const chunk of chunksOf(file, offset, size, host)) {
      if (read < 64) header.set(chunk.subarray(0, 64 - read), read);
      read += chunk.length;
      if (read > size) break;
      await host.write(chunk, offset + read - chunk.length);
      if (chunk.length) onProgress?.({ loaded: offset + read, total });
    }
  } catch (error) {
    fail(`${name}: cannot be read`, error);
  }
  if (!offset) checkMagic(name, header, "ONNCWGT\0", "a weight file");
  const declared = Number(new DataView(header.buffer).getBigUint64(16, true));
  if (!offset && read >= 24 && declared !== total) fail(`${name}: ${messages[1]}`);
  if (read === size) return;
  if (/^\s*<(!doctype|html)/i.test(String.fromCharCode(...header)))
    checkMagic(name, header, "\0", "a part of the weights");
  fail(`${name}: ${read < size ? `cut short, at ${read} of` : "longer than its"} ${size} bytes`);
}

/** @param {OpenFile} file @param {number} offset @param {number} size @param {Host} host */
async function* chunksOf(file, offset, size, host) {
  if ("bytes" in file) {
    for (let at = 0; at < file.bytes.length; at += CHUNK_BYTES)
      yield file.bytes.subarray(at, at + CHUNK_BYTES);
  } else if ("response" in file) {
    const reader = /** @type {ReadableStream<Uint8Array>} */ (file.response.body).getReader();
    try {
      for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
    } finally {
      reader.releaseLock();
    }
  } else {
    const { fs, fd } = file;
    for (let at = 0, count = 1; count; at += count) {
      // A byte past the end tells whether the file is too long.
      const length = Math.min(size - at, CHUNK_BYTES);
      const room = (length && host.room?.(offset + at, length)) || new Uint8Array(length || 1);
      /** @type {[number, Uint8Array, number, number, number]} */
      const slice = [fd, room, 0, room.length, at];
      // A little is read before a thread could be woken to do it.
      count =
        length < 1 << 20
          ? fs.readSync(...slice)
          : await new Promise((resolve, reject) =>
              fs.read(...slice, (error, count) => (error ? reject(error) : resolve(count))),
            );
      if (count) yield room.subarray(0, count);
    }
  }
}
