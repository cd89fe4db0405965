// Gives onnxruntime's caches, which are values, from a model whose state stays in its module.
//
// A run hands out only the positions that it added, linked to the cache that it extended. So any
// cache, however old, can be put together again, and one that is fed straight back costs nothing.

/** @import { Change, Feeds, Model, Plain, Values } from "./entries.mjs" */
/** @typedef {Change & { axis: number | null, earlier?: Link }} Link */
import { sizeOf, Tensor } from "./tensor.mjs";

/** @param {Link} link */
const lengthOf = ({ shape, axis }) => (axis === null ? 1 : shape[axis]);

/** Each run of a cache's values, and where it starts in the whole. @param {Link} last */
function* piecesOf(last) {
  const { shape, axis } = last;
  const blocks = sizeOf(shape.slice(0, axis ?? 0));
  const row = sizeOf(shape.slice((axis ?? -1) + 1));
  const length = lengthOf(last);
  /** @type {Link | undefined} */
  let link = last;
  for (let end = length; link; link = link.earlier) {
    const { kept, data } = link;
    const stride = (lengthOf(link) - kept) * row;
    for (let b = 0; b < blocks && kept < end; b++) {
      const values = data.subarray(b * stride, b * stride + (end - kept) * row);
      yield { values, at: (b * length + kept) * row };
    }
    end = Math.min(end, kept);
  }
}

/** @param {Link} link @returns {Values} */
function joined(link) {
  const whole = new /** @type {any} */ (link.data.constructor)(sizeOf(link.shape));
  for (const { values, at } of piecesOf(link)) whole.set(values, at);
  return whole;
}

/** @param {Values} values */
function bitsOf({ buffer, byteOffset, byteLength, BYTES_PER_ELEMENT }) {
  const Words = BYTES_PER_ELEMENT < 4 ? Uint8Array : Int32Array;
  const count = byteLength / Words.BYTES_PER_ELEMENT;
  return new Words(/** @type {ArrayBuffer} */ (buffer), byteOffset, count);
}

/** Whether a cache has these very bits. @param {Link | undefined} link @param {Plain} plain */
function holds(link, { shape, data }) {
  if (!link || String(link.shape) !== String(shape) || data.length !== sizeOf(shape)) return false;
  if (data[Symbol.toStringTag] !== link.data[Symbol.toStringTag]) return false;
  const theirs = bitsOf(data);
  const width = theirs.length / data.length;
  for (const { values, at } of piecesOf(link)) {
    const [ours, start] = [bitsOf(values), at * width];
    for (let i = 0; i < ours.length; i++) if (ours[i] !== theirs[start + i]) return false;
  }
  return true;
}

// A part that is as it was keeps its link, even if it has moved: callers go on feeding the tensor
// that they got first, as for an encoder's keys.
/** @param {Link | undefined} held @param {Change} change @param {number | null} axis */
function extended(held, { shape, kept, data }, axis) {
  /** @type {Link} */
  const link = { shape, kept, data, axis, earlier: kept ? held : undefined };
  if (!held || String(held.shape) !== String(shape)) return link;
  return kept === lengthOf(link) || (!kept && holds(held, link)) ? held : link;
}

class CacheTensor extends Tensor {
  /** @type {Link | undefined} */
  #link;

  /** @param {string} type @param {Link} link */
  constructor(type, link) {
    super(type, link.data);
    this.cpuData = undefined;
    this.dims = [...link.shape];
    this.size = sizeOf(link.shape);
    this.#link = link;
  }

  /** @returns {Link | undefined} */
  static linkOf(tensor) {
    const link = #link in tensor ? tensor.#link : undefined;
    return link?.shape.length === tensor.dims.length &&
      link?.shape.every((n, i) => n === tensor.dims[i])
      ? link
      : undefined;
  }

  // Whoever has the values may change them, so from here on it is a tensor like any other.
  get data() {
    if (this.#link) this.cpuData = joined(this.#link);
    this.#link = undefined;
    return super.data;
  }

  dispose() {
    this.#link = undefined;
    super.dispose();
  }
}

export const { linkOf } = CacheTensor;

export class Caches {
  #model;
  /** What the module holds, where that is known. @type {(Link | undefined)[]} */
  #held = [];

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
  }

  /**
   * @param {Feeds} feeds @param {(Link | Plain)[]} pasts In the order of the model's ties.
   * @returns {Promise<Record<string, Plain | Tensor>>}
   */
  async run(feeds, pasts) {
    const ties = this.#model.state;
    // Comparing is cheaper than copying, and behind a proxy transformers.js feeds only clones.
    const isHeld = (past, i) =>
      "kept" in past ? past === this.#held[i] : holds(this.#held[i], past);
    let given;
    if (pasts.every(isHeld)) pasts = /** @type {Link[]} */ ([...this.#held]);
    else {
      const whole = (past) => ("kept" in past ? { ...past, data: joined(past) } : past);
      given = Object.fromEntries(
        pasts.map(whole).map(({ data, shape }, i) => [ties[i].input, { data, shape }]),
      );
      this.#held = [];
    }
    const { outputs, state } = await this.#model.step(feeds, given);
    const presents = ties.map(({ input, output, dtype, axis }, i) => {
      const [past, change] = [pasts[i], state[input]];
      // A plain tensor stays its owner's, so what the run kept of it is copied.
      const start = () => ({ shape: past.shape, data: past.data.slice(), kept: 0, axis });
      const earlier = "kept" in past ? past : change.kept ? start() : undefined;
      const link = extended(earlier, change, axis);
      this.#held[i] = link;
      return [output, new CacheTensor(dtype, link)];
    });
    return { ...outputs, ...Object.fromEntries(presents) };
  }
}
