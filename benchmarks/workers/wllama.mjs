// Times the last token of a prompt in Chromium, in wllama and in each build. wllama.py asks for it.

import { createReadStream } from "node:fs";
import { createServer } from "node:http";
import { extname, join } from "node:path";

const DRIVER = "playwright-core"; // The type checker must not look for it: CI has none here.
const TYPES = { ".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm" };

async function inPage({ builds, prompt, expected, rounds }) {
  const open = (path) => import(`${location.origin}/${path}`);
  const [past, last] = [prompt.slice(0, -1), prompt.slice(-1)];
  const timed = async (work) => {
    const start = performance.now();
    await work();
    return performance.now() - start;
  };

  const { Wllama } = await open("wllama/index.js");
  const files = {
    "single-thread/wllama.wasm": `${location.origin}/wllama/single-thread/wllama.wasm`,
  };
  const peer = new Wllama(files, { suppressNativeLog: true });
  await peer.loadModel([await (await fetch("model.gguf")).blob()], { n_threads: 1 });
  await peer.decode(past, {});
  const steps = {
    async wllama() {
      const time = await timed(() => peer.decode(last, {}));
      const [{ token }] = await peer.getLogits(1);
      await peer.kvRemove(past.length, -1);
      return [time, token];
    },
  };

  for (const name of builds) {
    const model = await (await open(`${name}/${name}.mjs`)).load();
    const run = (ids, first) => {
      const mask = Array(first + ids.length).fill(1);
      const positions = ids.map((_, i) => first + i);
      const rows = { input_ids: ids, attention_mask: mask, position_ids: positions };
      const row = (values) => ({
        data: BigInt64Array.from(values, BigInt),
        shape: [1, values.length],
      });
      return model.run(Object.fromEntries(model.inputs.map((x) => [x.name, row(rows[x.name])])));
    };
    let { logits } = run(past, 0);
    steps[name] = async () => {
      const time = await timed(() => ({ logits } = run(last, past.length)));
      model.truncate(past.length);
      return [time, logits.data.indexOf(logits.data.reduce((a, b) => Math.max(a, b)))];
    };
  }

  const times = Object.fromEntries(Object.keys(steps).map((name) => [name, Array(0)]));
  for (let round = -rounds; round < rounds; round++) {
    for (const [name, step] of Object.entries(steps)) {
      for (let turn = 0; turn < 10; turn++) {
        const [time, token] = await step();
        if (token !== expected) throw new Error(`${name} gives the token ${token}`);
        if (round >= 0) times[name].push(time); // The others warm up.
      }
    }
  }
  return times;
}

const job = JSON.parse(process.argv[2]);
const server = createServer(({ url = "" }, response) => {
  response.setHeader("Content-Type", TYPES[extname(url)] ?? "text/html");
  createReadStream(join(job.folder, new URL(url, "http://host").pathname))
    .on("error", () => response.end())
    .pipe(response);
});
await new Promise((listening) => server.listen(0, "127.0.0.1", () => listening(null)));
const browser = await (await import(DRIVER)).chromium.launch({ executablePath: job.chromium });
try {
  const page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${Object(server.address()).port}/`);
  console.log(JSON.stringify(await page.evaluate(inPage, job)));
} finally {
  await browser.close();
  server.close();
}
