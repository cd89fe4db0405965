// What only a build with state needs, for a caller who keeps a copy of that state. A worker gets
// this function as text, so it can use nothing outside itself.

/** @import { Instance, StateLayout, Tensor } from "./internal.mjs" */

/**
 * @template Outputs
 * @param {StateLayout} layout @param {Instance} instance
 * @param {Record<string, Tensor> | undefined} given @param {(name: string) => void} call Throws.
 * @param {() => Outputs} run Its inputs are in place.
 */
export function stepWithState({ ties, names, kinds }, { exports, memory }, given, call, run) {
  /** @type {(message: string) => never} */
  const refuse = (message) => {
    throw new Error(message);
  };
  /** @param {string} dtype @returns {Float32ArrayConstructor} */
  const arrayOf = (dtype) => Reflect.get(globalThis, kinds[dtype]);
  const table = () => new Int32Array(memory.buffer, exports.onnc_sizes() >>> 0, names.length);
  /** @param {number[]} shape */
  const count = (shape) => shape.reduce((a, b) => a * b, 1);

  // Each part as blocks of `room` rows, of which `length` are in use.
  const locate = () => {
    const sizes = table();
    /** @param {number | string} n */
    const sizeOf = (n) => (typeof n === "string" ? sizes[names.indexOf(n)] : n);
    return ties.map(({ dtype, shape: axes, axis, room }, i) => {
      const shape = axes.map(sizeOf);
      const length = axis === null ? 1 : shape[axis];
      const blocks = count(shape.slice(0, axis ?? 0));
      const row = count(shape.slice((axis ?? -1) + 1));
      const stride = row * (room === null ? length : sizeOf(room));
      const address = exports.onnc_state(i) >>> 0;
      const view = () => new (arrayOf(dtype))(memory.buffer, address, blocks * stride);
      return { shape, length, blocks, row, stride, address, view };
    });
  };

  /** @param {Record<string, Tensor>} values */
  const write = (values) => {
    const sizes = new Map();
    for (const { input, dtype, shape: axes } of ties) {
      const { data, shape = [] } = values[input] ?? refuse(`state "${input}" is missing`);
      if (data?.[Symbol.toStringTag] !== kinds[dtype])
        refuse(`state "${input}" is ${dtype}: it takes ${kinds[dtype]}`);
      const wanted = axes.map((n, k) =>
        typeof n === "string" ? sizes.set(n, sizes.get(n) ?? shape[k] ?? n).get(n) : n,
      );
      if (String(shape) !== String(wanted) || !shape.every(Number.isInteger))
        refuse(`state "${input}" needs the shape [${wanted}], not [${shape}]`);
      if (data.length !== count(wanted))
        refuse(`state "${input}" needs ${count(wanted)} values, not ${data.length}`);
    }
    // That is how callers start, even where an axis is to follow an input's, as in a merged decoder.
    const isEmpty = ties.every(({ input, axis }) => {
      const { data, shape = [] } = values[input];
      return (axis === null ? data.length : shape[axis]) === 0;
    });
    if (isEmpty) return void exports.onnc_reset();
    for (const [name, size] of sizes) table()[names.indexOf(name)] = Math.min(size, 2 ** 31 - 1);
    call("onnc_resize_state");
    locate().forEach(({ length, blocks, row, stride, view }, i) => {
      const [held, { data }, size] = [view(), values[ties[i].input], length * row];
      for (let b = 0; b < blocks; b++)
        held.set(data.subarray(b * size, (b + 1) * size), b * stride);
    });
  };

  if (given) write(given);
  const before = locate();
  const outputs = run();
  const after = locate();
  // A run never writes over the state. So a part that lies where it did has only been appended to.
  const isLaidAnew = after.some(({ stride }, i) => stride !== before[i].stride);
  const state = after.map(({ shape, length, blocks, row, stride, address, view }, i) => {
    const stayed = !isLaidAnew && address === before[i].address;
    const kept = stayed ? Math.min(before[i].length, length) : 0;
    const [held, size] = [view(), (length - kept) * row];
    const data = new (arrayOf(ties[i].dtype))(blocks * size);
    for (let b = 0, at = kept * row; b < blocks; b++, at += stride)
      data.set(held.subarray(at, at + size), b * size);
    return [ties[i].input, { shape, kept, data }];
  });
  return { outputs, state: Object.fromEntries(state) };
}
