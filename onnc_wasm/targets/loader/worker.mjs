// The worker's half of remote.mjs. A build holds this function as text, out of the reach of
// bundlers, so it can use nothing outside itself.

/** @import { Build, Exports, Layout } from "./internal.mjs" */

/** @param {MessagePort} port @param {Required<Build>["stepWithState"]} step With state only. */
export function serve(port, step) {
  /** @type {Exports} */
  let exports;
  /** @type {WebAssembly.Memory} */
  let memory;
  /** @type {Layout} */
  let layout;
  let prepared = "";
  /** @type {(address: number, length?: number) => Uint8Array} */
  const at = (address, length) => new Uint8Array(memory.buffer, address >>> 0, length);
  const table = () => new Int32Array(memory.buffer, exports.onnc_sizes() >>> 0, layout.sizeCount);

  /** @param {string} name @param {any} [argument] */
  function call(name, argument) {
    const status = exports[name]?.(argument);
    if (!status) return "";
    const text = at(exports.onnc_detail());
    const detail = new TextDecoder().decode(text.slice(0, text.indexOf(0)));
    return layout.messages[status] + (detail && `: ${detail}`);
  }

  /** @param {string} name */
  function insist(name) {
    const complaint = call(name);
    if (complaint) throw new Error(complaint);
  }

  function finish() {
    insist("onnc_run");
    const found = table().slice();
    const outputs = layout.outputs.map(({ bytes, factors }, i) => {
      const length = factors.reduce((length, index) => length * found[index], bytes);
      return at(exports.onnc_output(i), length).slice().buffer;
    });
    return { found, outputs };
  }

  /** @type {Record<string, (...values: any[]) => any>} */
  const commands = {
    call,
    async start(module, shared, described) {
      const instance = await WebAssembly.instantiate(module, { env: { memory: shared } });
      ({ exports } = /** @type {any} */ (instance));
      [memory, layout] = [shared ?? exports.memory, described];
      return memory.buffer.byteLength;
    },
    write(chunk, offset) {
      at(exports.onnc_weights() + offset).set(chunk);
    },
    run(sizes, inputs, stateLayout, given) {
      if (prepared !== `[${sizes}]`) {
        prepared = "";
        table().set(sizes);
        insist("onnc_prepare");
        prepared = `[${sizes}]`;
      }
      for (const [i, input] of inputs.entries())
        at(exports.onnc_input(i)).set(new Uint8Array(input));
      if (!stateLayout) return finish();
      const { outputs, state } = step(stateLayout, { exports, memory }, given, insist, finish);
      return { ...outputs, state };
    },
  };

  port.onmessage = async ({ data: [command, ...values] }) => {
    try {
      const result = await commands[command](...values);
      const parts = Object.values(result?.state ?? {}).map(({ data }) => data.buffer);
      port.postMessage({ result }, [...(result?.outputs ?? []), ...parts]);
    } catch (error) {
      port.postMessage({ error: String(error).replace(/^Error: /, "") });
    }
  };
}
