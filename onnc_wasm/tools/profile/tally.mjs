// Runs a module that times its own calls. engines.py writes the request and reads the tallies.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const { folder, sizes, inputs, calls, seconds, minRuns } = JSON.parse(process.argv[2]);
const read = (name) => readFileSync(join(folder, name));

function clock_time_get(_clock, _precision, address) {
  new DataView(exports.memory.buffer).setBigUint64(address >>> 0, process.hrtime.bigint(), true);
  return 0;
}

const imports = { wasi_snapshot_preview1: { clock_time_get } };
/** @type {{ exports: any }} */
const { exports } = (await WebAssembly.instantiate(read("module"), imports)).instance;
// Made anew each time, since the memory may have grown.
const bytesAt = (address) => Buffer.from(exports.memory.buffer, address >>> 0);

bytesAt(exports.onnc_weights()).set(read("weights"));
let status = exports.onnc_init();
new Int32Array(exports.memory.buffer, exports.onnc_sizes() >>> 0).set(sizes);
status ||= exports.onnc_prepare?.() ?? 0;
status ||= exports.onnc_resize_state?.() ?? 0;
if (!status)
  for (const [i, name] of inputs.entries()) bytesAt(exports.onnc_input(i)).set(read(name));

const deadline = performance.now() + 1000 * seconds;
const runs = [];
while (!status && (runs.length < minRuns || performance.now() < deadline)) {
  status = exports.onnc_run();
  exports.onnc_undo?.();
  runs.push(Buffer.copyBytesFrom(bytesAt(exports.onnc_tallies()), 0, 16 * calls));
}
writeFileSync(join(folder, "tallies"), Buffer.concat(runs));
const detail = bytesAt(exports.onnc_detail());
console.log(JSON.stringify({ status, detail: detail.toString("utf8", 0, detail.indexOf(0)) }));
