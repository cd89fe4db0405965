// mishaps.mjs CHROMIUM URL FILE_URL [FOLDER]: meets each mishap on a phone and on a desktop, and
// prints what the page then showed as JSON. With FOLDER, it saves a screenshot of each.
import { chromium } from "playwright-core";

const [executablePath, url, fileUrl, screenshots] = process.argv.slice(2);
const SCREENS = { phone: { width: 360, height: 560 }, desktop: { width: 1280, height: 800 } };
const NOTES = { name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from("no picture") };

const answering = (pattern, response) => async (page) => {
  await page.context().route(pattern, (route) => route.fulfill(response));
  await page.goto(url);
  await page.waitForSelector("#problem:visible");
};

// Chooses a file while the model is held back, and after the first sample is on show.
const whileLoading = (choose) => async (page) => {
  const { promise: chosen, resolve } = Promise.withResolvers();
  await page.context().route("**/*.weight", (route) => chosen.then(() => route.continue()));
  await page.goto(url);
  await page.waitForSelector("#picture:visible");
  await choose(page);
  await page.waitForSelector("#problem:visible");
  resolve(true);
};

const MISHAPS = {
  async none(page) {
    await page.goto(url);
    await page.waitForSelector(".box");
  },
  async "narrowed window"(page) {
    await MISHAPS.none(page);
    await page.setViewportSize({ width: 300, height: 560 });
    await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
  },
  "from disk": (page) => page.goto(fileUrl),
  "no config": answering("**/detector.json", { status: 404 }),
  "a page for a config": answering("**/detector.json", { body: "<!doctype html>" }),
  "an empty config": answering("**/detector.json", { body: "{}" }),
  "no script": answering("**/view.js", { status: 404 }),
  "no worker": answering("**/worker.js", { status: 404 }),
  "no weights": answering("**/*.weight", { status: 404 }),
  "no sample": answering("**/samples/*", { status: 404 }),
  "no picture while loading": whileLoading((page) => page.setInputFiles("#file", NOTES)),
  "no camera while loading": whileLoading((page) => page.click("#camera")),
  async "no picture when scrolled down"(page) {
    await MISHAPS.none(page);
    await page.evaluate(() => scrollTo(0, document.body.scrollHeight));
    await page.setInputFiles("#file", NOTES);
    await page.waitForSelector("#problem:visible");
  },
};

function look() {
  /** @type {(id: string) => any} */
  const find = (id) => document.getElementById(id);
  const place = (element) => element.getBoundingClientRect();
  const isWithin = (inner, outer) =>
    inner.left >= outer.left &&
    inner.right <= outer.right &&
    inner.top >= outer.top &&
    inner.bottom <= outer.bottom;
  const captions = [...document.querySelectorAll(".box span")];
  return {
    status: find("status").textContent,
    problem: find("problem").textContent,
    inView: isWithin(place(find("problem")), new DOMRect(0, 0, innerWidth, innerHeight)),
    captions: captions.map((caption) => isWithin(place(caption), place(find("stage")))),
    scrollsSideways: document.documentElement.scrollWidth > innerWidth,
  };
}

const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--disable-quic"],
});
try {
  const seen = {};
  for (const [screen, viewport] of Object.entries(SCREENS)) {
    seen[screen] = {};
    for (const [name, meet] of Object.entries(MISHAPS)) {
      const page = await browser.newPage({ viewport });
      await meet(page);
      await page.waitForSelector("body:not([data-state=loading])");
      seen[screen][name] = await page.evaluate(look);
      if (screenshots) await page.screenshot({ path: `${screenshots}/${screen} ${name}.png` });
      await page.close();
    }
  }
  console.log(JSON.stringify(seen));
} finally {
  await browser.close();
}
