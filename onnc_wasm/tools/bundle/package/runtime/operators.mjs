// transformers.js's own models take any rank, and their builds one. These go between the two.

/** @import { Feeds, Plain } from "./entries.mjs" */
/** @typedef {(feeds: Feeds, run: (feeds: Feeds) => Promise<Feeds>) => Promise<Feeds>} Adapter */
import { sizeOf } from "./tensor.mjs";

/** @type {(tensor: Plain, shape: readonly number[]) => Plain} */
const reshaped = ({ data }, shape) => ({ data, shape });

/** @param {string} operator @param {Plain} tensor @param {number} rank */
function widened(operator, tensor, rank) {
  const missing = rank - tensor.shape.length;
  if (missing < 0) throw new Error(`${operator} takes at most ${rank} axes, not [${tensor.shape}]`);
  return reshaped(tensor, [...Array(missing).fill(1), ...tensor.shape]);
}

/** @param {number | bigint} given @param {number} rank */
function axisOf(given, rank) {
  if (given < -rank || given >= rank) throw new Error(`there is no axis ${given} among ${rank}`);
  return (Number(given) + rank) % rank;
}

/** @type {Adapter} */
async function resizePlanes({ x, s }, run) {
  if (s.data.length !== 4 || String(s.data.subarray(0, 2)) !== String(x.shape.slice(0, 2)))
    throw new Error(`Resize changes only the last two axes, not [${x.shape}] to [${s.data}]`);
  return run({ x, s: { data: s.data.subarray(2), shape: [2] } });
}

/** @type {Record<string, Adapter>} */
export const adapters = {
  linear: resizePlanes,
  cubic: resizePlanes,

  async matmul({ a, b }, run) {
    const [left, right] = [a.shape.length, b.shape.length];
    if (!left || !right) throw new Error("MatMul takes no scalar");
    const column = right === 1 ? reshaped(b, [...b.shape, 1]) : b;
    const { c } = await run({ a: widened("MatMul", a, 4), b: widened("MatMul", column, 4) });
    const batch = c.shape.slice(4 - Math.max(left, right, 2), 2);
    const matrix = c.shape.slice(left === 1 ? 3 : 2, right === 1 ? 3 : 4);
    return { c: reshaped(c, [...batch, ...matrix]) };
  },

  async rfft({ x, a }, run) {
    const axis = axisOf(a.data[0], x.shape.length);
    if (axis === x.shape.length - 1 || x.shape.at(-1) !== 1)
      throw new Error(`a one-sided DFT cannot take axis ${axis} of [${x.shape}]`);
    const [outer, inner] = [x.shape.slice(0, axis), x.shape.slice(axis + 1, -1)];
    const { y } = await run({ x: reshaped(x, [sizeOf(outer), x.shape[axis], sizeOf(inner), 1]) });
    return { y: reshaped(y, [...outer, y.shape[1], ...inner, 2]) };
  },

  async topk({ x, k }, run) {
    const outer = x.shape.slice(0, -1);
    const { v, i } = await run({ x: reshaped(x, [sizeOf(outer), ...x.shape.slice(-1)]), k });
    const shape = [...outer, v.shape[1]];
    return { v: reshaped(v, shape), i: reshaped(i, shape) };
  },

  async slice({ x, s, e, a, t }, run) {
    const [wide, rank] = [widened("Slice", x, 5), x.shape.length];
    const axes = Array.from(a.data, (axis) => 5 - rank + axisOf(axis, rank));
    if (new Set(axes).size < axes.length || [s, e, t].some((v) => v.data.length !== axes.length))
      throw new Error("Slice takes a start, an end and a step for each axis, and no axis twice");
    /** @type {(given: Plain, others: readonly number[]) => any} */
    const spread = ({ data }, others) => ({
      data: BigInt64Array.from(others, (other, k) => BigInt(data[axes.indexOf(k)] ?? other)),
      shape: [5],
    });
    const [zeros, ones] = [0, 1].map((value) => Array(5).fill(value));
    const bounds = { s: spread(s, zeros), e: spread(e, wide.shape), t: spread(t, ones) };
    const { y } = await run({ x: wide, ...bounds });
    return { y: reshaped(y, y.shape.slice(5 - rank)) };
  },
};
