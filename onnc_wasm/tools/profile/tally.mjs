// Runs a module that times its own calls. engines.py writes the request and reads the tallies.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const { folder, sizes, inputs, calls, seconds, minRuns } = JSON.parse(process.argv[2]);
const read = (name) => readFileSync(join(folder, name));

function clock_time_get(_clock, _precision, address) {
  memory.setBigUint64(address >>> 0, process.hrtime.bigint(), true);
  return 0;
}

const imports = { wasi_snapshot_preview1: { clock_time_get } };
/** @type {{ exports: any }} */
const { exports } = (await WebAssembly.instantiate(read("module"), imports)).instance;
const { buffer } = exports.memory;
const memory = new DataView(buffer);
const bytes = new Uint8Array(buffer);

bytes.set(read("weights"), exports.onnc_weights() >>> 0);
let status = exports.onnc_init();
new Int32Array(buffer, exports.onnc_sizes() >>> 0).set(sizes);
for (const [i, name] of inputs.entries()) bytes.set(read(name), exports.onnc_input(i) >>> 0);

const start = exports.onnc_tallies() >>> 0;
const deadline = performance.now() + 1000 * seconds;
const runs = [];
while (!status && (runs.length < minRuns || performance.now() < deadline)) {
  status = exports.onnc_run();
  runs.push(bytes.slice(start, start + 16 * calls));
}
writeFileSync(join(folder, "tallies"), Buffer.concat(runs));
console.log(status);
