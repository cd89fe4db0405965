// Loads a build and times it, in a new process. bench.py writes the request and reads the reply.

import { readFileSync } from "node:fs";

// A type that is not here is a byte for each value.
const ARRAYS = {
  float16: Uint16Array,
  bfloat16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
};

const now = () => performance.now() / 1000;

function peakBytes() {
  if (process.platform !== "linux") return 1024 * process.resourceUsage().maxRSS;
  // There maxRSS also counts what the parent process held.
  const found = /VmHWM:\s*(\d+)/.exec(readFileSync("/proc/self/status", "latin1"));
  return found && 1024 * Number(found[1]);
}

function readInput({ name, dtype, shape, file }) {
  if (dtype === "string") return [name, { data: JSON.parse(readFileSync(file, "utf8")), shape }];
  const { buffer } = new Uint8Array(readFileSync(file));
  return [name, { data: new (ARRAYS[dtype] ?? Uint8Array)(buffer), shape }];
}

function repeat(run, seconds, minRuns, maxRuns) {
  const times = [];
  const deadline = now() + seconds;
  while (times.length < minRuns || (times.length < maxRuns && now() < deadline)) {
    const start = now();
    run();
    times.push(now() - start);
  }
  return times;
}

async function describe({ loader }) {
  const { inputs, dimensions, words, state } = await (await import(loader)).load();
  return { inputs, dimensions, words, state };
}

async function measure({ loader, inputs, threads, warmUp, seconds, minRuns, maxRuns }) {
  const feeds = Object.fromEntries(inputs.map(readInput));
  const idle = peakBytes();
  const start = now();
  const model = await (await import(loader)).load({ threads });
  const run = () => {
    model.reset?.(); // The first release's loaders have none.
    model.run(feeds);
  };
  run();
  const reply = { first: now() - start, threads: model.threads, idle, peak: peakBytes() };
  if (seconds !== undefined) {
    repeat(run, warmUp, 1, maxRuns);
    reply.times = repeat(run, seconds, minRuns, maxRuns);
  }
  model.close();
  return reply;
}

const request = JSON.parse(process.argv[2]);
try {
  console.log(JSON.stringify(await (request.inputs ? measure : describe)(request)));
} catch (error) {
  console.error(String(error));
  process.exitCode = 1;
}
