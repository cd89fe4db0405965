// visit.mjs CHROMIUM URL FILM PHOTO...: uses the demo page, and prints what it showed as JSON.
// FILM is what the camera sees: a baseline JPEG whose name ends in .mjpeg.
import assert from "node:assert";
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { chromium } from "playwright-core";

const [executablePath, url, film, ...photos] = process.argv.slice(2);

const browser = await chromium.launch({
  executablePath,
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--use-fake-ui-for-media-stream",
    "--use-fake-device-for-media-stream",
    `--use-file-for-fake-video-capture=${film}`,
  ],
});
const page = await browser.newPage();
const seen = { photos: {}, errors: /** @type {string[]} */ ([]) };
page.on("pageerror", (error) => seen.errors.push(error.message));

async function drop(name, content) {
  const dataTransfer = await page.evaluateHandle(
    async ([name, base64]) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))], name));
      return transfer;
    },
    [name, content.toString("base64")],
  );
  await page.dispatchEvent("#stage", "drop", { dataTransfer });
}

// The boxes that appear after `action`, best first, measured on the screen in the picture's pixels.
async function boxesAfter(action) {
  await page.evaluate(() => document.querySelector("#boxes")?.replaceChildren());
  await action();
  await page.waitForSelector(".box, #problem:visible");
  assert.equal(await page.textContent("#problem"), "");
  return page.evaluate(() => {
    const [canvas] = document.getElementsByTagName("canvas");
    const { x, y, width } = canvas.getBoundingClientRect();
    return [...document.querySelectorAll(".box")].reverse().map((box) => {
      const { left, top, right, bottom } = box.getBoundingClientRect();
      const edges = [left - x, top - y, right - x, bottom - y];
      return {
        label: box.textContent.split(" ")[0],
        box: edges.map((edge) => (edge * canvas.width) / width),
      };
    });
  });
}

try {
  await page.goto(url);
  await page.waitForSelector("body[data-state=ready]");
  for (const photo of photos) {
    seen.photos[basename(photo)] = await boxesAfter(() =>
      drop(basename(photo), readFileSync(photo)),
    );
  }
  await drop("notes.txt", Buffer.from("no picture"));
  seen.problem = await page.locator("#problem:visible").textContent();
  seen.camera = await boxesAfter(() => page.click("#camera"));
  seen.time = await page.textContent("#time");
  seen.download = await page.textContent("#download");
  seen.workers = page.workers().length;
  console.log(JSON.stringify(seen));
} finally {
  await browser.close();
}
