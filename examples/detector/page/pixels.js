// Turns a picture into the model's input, as onnc_wasm/formats/pixels.py does.

let context;

// Fills `input`, and returns the rectangle of the frame over which the picture was laid.
export function fillInput(input, picture, frame) {
  const { width, height, channels, nhwc, fit, scale, bgr } = frame;
  const at = place(picture, frame);
  context ??= new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.clearRect(0, 0, width, height);
  context.fillStyle = "white";
  context.fillRect(at.left, at.top, at.width, at.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(picture, at.left, at.top, at.width, at.height);
  const rgba = context.getImageData(0, 0, width, height).data;

  const pixels = width * height;
  const [pixelStep, channelStep] = nhwc ? [channels, 1] : [1, pixels];
  const border = fit === "corner" ? 0 : 127.5;
  for (let channel = 0; channel < channels; channel++) {
    const source = bgr && channel < 3 ? 2 - channel : channel;
    for (let pixel = 0; pixel < pixels; pixel++) {
      const red = 4 * pixel;
      const value = channels === 1 ? luma(rgba, red) : rgba[red + source];
      const covered = rgba[red + 3] > 0;
      input[pixel * pixelStep + channel * channelStep] =
        channel === 3 ? 255 : (covered ? value : border) * scale;
    }
  }
  return at;
}

const luma = (rgba, at) => 0.299 * rgba[at] + 0.587 * rgba[at + 1] + 0.114 * rgba[at + 2];

function place(picture, frame) {
  if (frame.fit === "corner")
    return { left: 0, top: 0, width: picture.width, height: picture.height };
  if (frame.fit === "resize") return { left: 0, top: 0, width: frame.width, height: frame.height };
  const choose = frame.fit === "crop" ? Math.max : Math.min;
  const zoom = choose(frame.width / picture.width, frame.height / picture.height);
  const [width, height] = [picture.width, picture.height].map((side) =>
    Math.max(1, Math.round(side * zoom)),
  );
  return { left: (frame.width - width) >> 1, top: (frame.height - height) >> 1, width, height };
}
