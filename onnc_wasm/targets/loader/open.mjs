// What only a build with open sizes needs.

/** @import { Views } from "./api.mjs" */
/** @import { Instance, Manifest, Port } from "./internal.mjs" */
import { fail } from "./files.mjs";

// Sizes that share a name in the model's file are equal, where nothing else tells them.
/** @type {(dimensions: Manifest["dimensions"], sizes: Map<string, any>) => void} */
export function assumeAlike(dimensions, sizes) {
  /** @type {(name: string, other: string) => unknown} */
  const copy = (name, other) =>
    sizes.has(other) && !sizes.has(name) && sizes.set(name, sizes.get(other));
  for (const { name, like } of dimensions) if (like) copy(like, name);
  for (const { name, like } of dimensions) if (like) copy(name, like);
}

// An engine reserves all that a shared memory may grow to, and a phone's may refuse 4 GiB.
/** @param {number} initial In pages. @param {number} maxBytes */
export function growingMemory(initial, maxBytes) {
  for (let pages = Math.min(maxBytes / 65536, 65536) | 0; ; pages >>= 1) {
    try {
      return new WebAssembly.Memory({ initial, maximum: Math.max(initial, pages), shared: true });
    } catch (error) {
      if (pages <= initial) throw error;
    }
  }
}

// Growth empties the views of a memory that is not shared, and a run may move the outputs. So the
// arrays are made anew when either has happened.
/**
 * @param {readonly Port[]} outputs
 * @param {{ live(): Instance, ready(): void, run(): boolean, readInputs(): Views["inputs"],
 *   readOutputs(): Pick<Views, "outputs" | "shapes"> }} model
 * @returns {Views}
 */
export function movingViews(outputs, { live, ready, run, readInputs, readOutputs }) {
  const addresses = outputs.map(() => 0);
  let { buffer } = live().memory;
  let inputs = readInputs();
  /** @type {ReturnType<typeof readOutputs> | undefined} */
  let results;
  const latest = () => results ?? fail("these views have no outputs yet: call their run");
  const followGrowth = () => {
    // A shared memory's buffer may be replaced again some time after it has grown.
    if (buffer.byteLength === live().memory.buffer.byteLength) return;
    ({ buffer } = live().memory);
    [inputs, results] = [readInputs(), undefined];
  };
  return {
    get inputs() {
      ready();
      followGrowth();
      return inputs;
    },
    get outputs() {
      return latest().outputs;
    },
    get shapes() {
      return latest().shapes;
    },
    run() {
      if (run()) results = undefined;
      followGrowth();
      for (let i = 0; i < addresses.length; i++) {
        const address = live().exports.onnc_output(i);
        if (address !== addresses[i]) [addresses[i], results] = [address, undefined];
      }
      results ??= readOutputs();
    },
  };
}
