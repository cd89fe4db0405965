// Turns a picture into the model's input, as onnc_wasm/formats/pixels.py does. A canvas could do
// the scaling, but each browser filters in its own way, and a detector's scores would show it.

const FRACTION_BITS = 22; // Pillow's fixed point, so that the page gives the command line's answers.

// Fills `input` from RGBA pixels, and returns the rectangle of the frame that the picture covers.
export function fillInput(input, picture, frame) {
  const { width, height, channels, nhwc, fit, fill, scale, bgr } = frame;
  const at = place(picture, frame);
  const columns = tapsOf(picture.width, width, at.left, at.width);
  const rows = tapsOf(picture.height, height, at.top, at.height);
  const rgba = scaleAndTranspose(
    scaleAndTranspose(picture.data, picture.height, columns),
    width,
    rows,
  );

  const [pixelStep, channelStep] = nhwc ? [channels, 1] : [1, width * height];
  const border = fill ?? (fit === "corner" ? 0 : 127.5);
  for (let channel = 0; channel < channels; channel++) {
    const source = bgr ? 2 - channel : channel;
    for (let y = 0, pixel = 0; y < height; y++) {
      for (let x = 0; x < width; x++, pixel++) {
        const value = channels === 1 ? luma(rgba, 4 * pixel) : rgba[4 * pixel + source];
        const shown = rows[y] && columns[x] ? value : border;
        input[pixel * pixelStep + channel * channelStep] = channel === 3 ? 255 : shown * scale;
      }
    }
  }
  return at;
}

const luma = (rgba, at) =>
  Math.round(0.299 * rgba[at] + 0.587 * rgba[at + 1] + 0.114 * rgba[at + 2]);

function place(picture, frame) {
  const [across, down] = [frame.width / picture.width, frame.height / picture.height];
  const zoomed = (zoom) => [picture.width * zoom, picture.height * zoom];
  const sizes = {
    corner: zoomed(1),
    resize: [frame.width, frame.height],
    crop: zoomed(Math.max(across, down)),
    letterbox: zoomed(Math.min(across, down)).map((side) => Math.max(1, Math.round(side))),
  };
  const [width, height] = sizes[frame.fit];
  const margin = (spare) =>
    ({ crop: spare / 2, letterbox: frame.centred ? spare >> 1 : 0 })[frame.fit] ?? 0;
  return { left: margin(frame.width - width), top: margin(frame.height - height), width, height };
}

// For each of `count` new pixels, the old ones that a triangle filter mixes into it; null in the
// border. The `length` old pixels are laid from `start` over `extent` new ones.
function tapsOf(length, count, start, extent) {
  const step = length / extent;
  const reach = Math.max(1, step);
  return Array.from({ length: count }, (_, index) => {
    const centre = (index + 0.5 - start) * step;
    if (centre < 0 || centre > length) return null;
    const first = Math.max(0, Math.round(centre - reach));
    const end = Math.min(length, Math.round(centre + reach));
    const height = (_, k) => Math.max(0, 1 - Math.abs(first + k + 0.5 - centre) / reach);
    const heights = Array.from({ length: end - first }, height);
    const unit = 2 ** FRACTION_BITS / heights.reduce((a, b) => a + b);
    return { first, weights: Int32Array.from(heights, (each) => Math.round(each * unit)) };
  });
}

// Scales each line of RGBA pixels, and writes it as a column: twice over scales both ways.
function scaleAndTranspose(rgba, lines, taps) {
  const result = new Uint8ClampedArray(4 * lines * taps.length);
  const lineBytes = rgba.length / lines;
  const half = 1 << (FRACTION_BITS - 1);
  for (let line = 0; line < lines; line++) {
    for (let index = 0; index < taps.length; index++) {
      if (!taps[index]) continue;
      const { first, weights } = taps[index];
      let [red, green, blue] = [half, half, half];
      for (let k = 0, from = line * lineBytes + 4 * first; k < weights.length; k++, from += 4) {
        red += rgba[from] * weights[k];
        green += rgba[from + 1] * weights[k];
        blue += rgba[from + 2] * weights[k];
      }
      const to = 4 * (index * lines + line);
      result[to] = red >> FRACTION_BITS;
      result[to + 1] = green >> FRACTION_BITS;
      result[to + 2] = blue >> FRACTION_BITS;
    }
  }
  return result;
}
