// Everything that changes what the page shows.

/** @type {(id: string) => any} */
export const element = (id) => document.getElementById(id);

const MAX_SIDE = 1600; // Of the canvas: a phone's photo has far more pixels than its screen.
const STAGE_BORDER = 1;
const hues = new Map(); // By label, in order of first sight.
let objects; // Of the picture on show, once they are known.
let model = "loading"; // Then "ready" or "failed".
let isBusy = false;

export function setUp({ title, input, output }) {
  const classes = output.labels.length; // An end-to-end head may not tell.
  element("model").textContent = classes ? `${title}, ${classes} classes` : title;
  element("model").title = `${input.width} × ${input.height} pixels: ${output.labels.join(", ")}`;
  element("threshold").value = output.score;
  element("threshold").oninput = showObjects;
  new ResizeObserver(showObjects).observe(element("picture")); // Captions are placed in pixels.
  showObjects();
}

export function addSample(name, url, onclick) {
  const button = make("button", { onclick, title: name });
  button.ariaLabel = `Examine ${name}`;
  button.append(make("img", { src: url, alt: "", onerror: () => button.replaceChildren("?") }));
  element("samples").append(button);
}

export function showProgress({ loaded, total }) {
  element("progress").value = loaded / total;
  element("download").textContent = sizeText(loaded);
}

export function showReady({ threads, variant, bytes: { code, weights } }) {
  element("download").textContent = sizeText(code + weights);
  element("parts").textContent = `${sizeText(code)} of code\n${sizeText(weights)} of weights`;
  element("engine").textContent = `${variant}\n${threads} ${threads > 1 ? "threads" : "thread"}`;
  model = "ready";
  showStatus();
}

export function showFailure(error) {
  model = "failed";
  showStatus();
  showProblem(error.message);
}

export function showProblem(text) {
  Object.assign(element("problem"), { textContent: text, hidden: !text });
  if (text) element("problem").scrollIntoView({ block: "nearest" });
}

export function showCamera(isOn) {
  element("camera").textContent = isOn ? "Stop the camera" : "Use the camera";
  element("camera").ariaPressed = isOn;
}

export function showPicture(source) {
  const { videoWidth: width = source.width, videoHeight: height = source.height } = source;
  const zoom = Math.min(1, MAX_SIDE / Math.max(width, height));
  const canvas = Object.assign(element("canvas"), {
    width: Math.ceil(width * zoom),
    height: Math.ceil(height * zoom),
  });
  canvas.getContext("2d").drawImage(source, 0, 0, canvas.width, canvas.height);
  element("picture").style.setProperty("--aspect", width / height);
  element("picture").hidden = false;
  element("invitation").hidden = true;
}

export function showBusy(busy) {
  isBusy = busy;
  if (!busy) return showStatus();
  objects = undefined;
  showObjects();
}

export function showResult(result) {
  [objects, isBusy] = [result.objects, false];
  element("time").textContent = `${result.milliseconds.toFixed(0)} ms`;
  showObjects();
}

function showObjects() {
  const minimum = element("threshold").valueAsNumber;
  const shown = objects?.filter(({ score }) => score >= minimum) ?? [];
  const boxes = shown.map(boxOf);
  element("minimum").value = percent(minimum);
  element("boxes").replaceChildren(...boxes.toReversed()); // The best lies on top.
  element("objects").replaceChildren(...shown.map((object, index) => rowOf(object, boxes[index])));
  arrange(boxes.map((box) => box.firstChild));
  showStatus();
}

function showStatus() {
  document.body.dataset.state = model === "ready" && objects ? "done" : model;
  element("status").textContent = statusText();
}

function statusText() {
  if (model === "loading") return "Loading the model…";
  if (model === "failed") return "The model did not load.";
  if (isBusy) return "Looking…";
  if (!objects) return "Ready for a picture.";
  return element("objects").hasChildNodes() ? "" : "Nothing found. Try a lower score.";
}

// Moves each caption down its box until it is clear of the better ones, but keeps it on the stage.
function arrange(captions) {
  const stage = element("stage").getBoundingClientRect();
  const places = captions.map((caption) => caption.getBoundingClientRect());
  places.forEach((place, index) => {
    const { x, y } = place;
    place.x = Math.min(x, stage.right - STAGE_BORDER - place.width);
    for (const other of places.slice(0, index).sort((a, b) => a.y - b.y)) {
      const beside = place.left >= other.right || place.right <= other.left;
      if (!beside && Math.abs(place.y - other.y) < place.height) place.y = other.bottom;
    }
    place.y = Math.min(place.y, stage.bottom - STAGE_BORDER - place.height);
    captions[index].style.translate = `${place.x - x}px ${place.y - y}px`;
  });
}

function boxOf({ label, score, box: [x1, y1, x2, y2] }) {
  const box = make("div", { className: "box" });
  box.style.inset = [y1, 1 - x2, 1 - y2, x1].map((edge) => `${100 * edge}%`).join(" ");
  box.style.setProperty("--colour", colourOf(label));
  box.append(make("span", { textContent: `${label} ${percent(score)}` }));
  return box;
}

function rowOf({ label, score }, box) {
  const row = make("li", {
    onpointerenter: () => box.classList.add("pointed"),
    onpointerleave: () => box.classList.remove("pointed"),
  });
  row.style.setProperty("--colour", colourOf(label));
  row.style.setProperty("--score", percent(score));
  row.append(make("strong", { textContent: label }), make("span", { textContent: percent(score) }));
  return row;
}

function colourOf(label) {
  // Steps of the golden angle never land near an earlier hue.
  if (!hues.has(label)) hues.set(label, 150 + 137.5 * hues.size);
  return `hsl(${hues.get(label)} 85% 66%)`;
}

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const percent = (share) => `${Math.round(100 * share)}%`;
const sizeText = (bytes) =>
  bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
