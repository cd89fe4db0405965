// The worker's half of remote.mjs. A build holds this function as text, out of the reach of
// bundlers, so it can use nothing outside itself.

/** @import { Exports, Layout } from "./internal.mjs" */

/** @param {MessagePort} port */
export function serve(port) {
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
    run(sizes, inputs) {
      if (prepared !== `[${sizes}]`) {
        prepared = "";
        table().set(sizes);
        const complaint = call("onnc_prepare");
        if (complaint) return { complaint };
        prepared = `[${sizes}]`;
      }
      for (const [i, input] of inputs.entries())
        at(exports.onnc_input(i)).set(new Uint8Array(input));
      const complaint = call("onnc_run");
      if (complaint) return { complaint };
      const found = table().slice();
      const outputs = layout.outputs.map(({ bytes, factors }, i) => {
        const length = factors.reduce((length, index) => length * found[index], bytes);
        return at(exports.onnc_output(i), length).slice().buffer;
      });
      return { found, outputs };
    },
  };

  port.onmessage = async ({ data: [command, ...values] }) => {
    try {
      const result = await commands[command](...values);
      port.postMessage({ result }, result?.outputs ?? []);
    } catch (error) {
      port.postMessage({ error: String(error) });
    }
  };
}
