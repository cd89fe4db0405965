// The other half of node.py: reads jobs from standard input, and prints where their outputs lie.
import { readFileSync, writeFileSync } from "node:fs";

const ARRAYS = {
  float16: Uint16Array,
  bfloat16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

function readFeed({ name, dtype, shape, file, strings }) {
  if (strings) return [name, { data: strings, shape }];
  const data = new (ARRAYS[dtype] ?? Uint8Array)(new Uint8Array(readFileSync(file)).buffer);
  return [name, { data, shape }];
}

function saveOutput({ name, dtype, labels }, { data, shape }, file) {
  if (labels || dtype === "string") return { name, shape, strings: data };
  writeFileSync(file, data);
  return { name, shape, dtype, file };
}

const { jobs, options, scratch } = JSON.parse(readFileSync(0, "utf8"));
try {
  const results = [];
  let model, loaded;
  for (const { loader, feeds } of jobs) {
    if (loader !== loaded) {
      model?.close();
      model = await (await import(loader)).load(options);
      loaded = loader;
    }
    const outputs = await model.run(Object.fromEntries(feeds.map(readFeed)));
    const stem = `${scratch}/output.${results.length}`;
    results.push(
      model.outputs.map((port, i) => saveOutput(port, outputs[port.name], `${stem}.${i}`)),
    );
  }
  console.log(JSON.stringify({ results }));
} catch (/** @type {any} */ error) {
  console.log(JSON.stringify({ error: error.message }));
}
