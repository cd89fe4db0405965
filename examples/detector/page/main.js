// Takes pictures from the user, hands them to the detector, and has the view show the results.
import { startDetector } from "./detector.js";
import * as view from "./view.js";

const CONFIG = "detector.json";

const { element } = view;
const config = await loadConfig();
const detector = startDetector(config, view.showProgress);

let stream; // The camera's, while it is on.
let turn = 0; // Counts the user's choices, so that the answer to an older one is dropped.

view.setUp(config);
detector.then(view.showReady, view.showFailure);

async function download(url) {
  const response = await fetch(url).catch(() => {});
  const status = response?.status ?? "no answer";
  if (!response?.ok) throw new Error(`${decodeURIComponent(url)} did not load (${status}).`);
  return response.blob();
}

async function loadConfig() {
  try {
    const { title, photos, input, output } = JSON.parse(await (await download(CONFIG)).text());
    if (!photos || !input || !output) throw new Error("It is incomplete.");
    return { title, photos, input, output };
  } catch (/** @type {any} */ error) {
    throw new Error(`This page needs the ${CONFIG} that serve.py writes. ${error.message}`);
  }
}

// Gives the pixels as they are stored, which is how the command line reads them too.
function decodePhoto(file) {
  return createImageBitmap(file, { colorSpaceConversion: "none" }).catch(() => {
    throw new Error("This browser cannot read that file as a picture.");
  });
}

function stop(camera) {
  for (const track of camera?.getTracks() ?? []) track.stop();
}

function beginTurn() {
  stop(stream);
  stream = undefined;
  view.showCamera(false);
  view.showProblem("");
  view.showBusy(false);
  return ++turn;
}

async function examinePhoto(file) {
  const mine = beginTurn();
  let photo;
  try {
    photo = await decodePhoto(await file);
    if (mine !== turn) return;
    view.showPicture(photo);
    view.showBusy(true);
    const result = await (await detector).detect(photo);
    if (mine === turn) view.showResult(result);
  } catch (/** @type {any} */ error) {
    if (mine !== turn) return;
    view.showBusy(false);
    view.showProblem(error.message);
  } finally {
    photo?.close();
  }
}

async function watchCamera() {
  const mine = beginTurn();
  try {
    if (!navigator.mediaDevices) throw new Error("it needs a page on https or localhost");
    const granted = await navigator.mediaDevices.getUserMedia({
      video: { facingMode: "environment" },
    });
    if (mine !== turn) return stop(granted);
    stream = granted;
    view.showCamera(true);
    view.showBusy(true);
    const video = Object.assign(document.createElement("video"), {
      muted: true,
      playsInline: true,
    });
    video.srcObject = stream;
    await video.play();
    // The picture moves at the camera's pace, and the boxes follow at the detector's.
    await Promise.all([
      eachFrame(video, mine, () => view.showPicture(video)),
      eachFrame(video, mine, async () => {
        const result = await (await detector).detect(video);
        if (mine === turn) view.showResult(result);
      }),
    ]);
  } catch (/** @type {any} */ error) {
    if (mine !== turn) return;
    beginTurn();
    view.showProblem(`The camera cannot be used: ${error.message}`);
  }
}

async function eachFrame(video, mine, step) {
  while (mine === turn) {
    await step();
    await new Promise((resolve) => video.requestVideoFrameCallback(resolve));
  }
}

function examineFirst(files) {
  if (files?.length) examinePhoto(files[0]);
}

const examineSample = (url) => examinePhoto(download(url));

element("choose").onclick = () => element("file").click();
element("camera").onclick = () => (stream ? beginTurn() : watchCamera());
element("file").onchange = ({ target }) => {
  examineFirst(target.files);
  target.value = ""; // Or choosing the same file again would be no change.
};
document.onpaste = (event) => examineFirst(event.clipboardData?.files);
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  examineFirst(event.dataTransfer?.files);
};

const samples = config.photos.map((name) => ({ name, url: `samples/${encodeURIComponent(name)}` }));
for (const { name, url } of samples) view.addSample(name, url, () => examineSample(url));
if (samples.length) examineSample(samples[0].url);
