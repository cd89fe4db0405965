// Turns the model's output into labelled boxes, as onnc_wasm/detect/ does.

const sigmoid = (logit) => 1 / (1 + Math.exp(-logit));

function times(count, make) {
  const values = [];
  for (let index = 0; index < count; index++) values.push(make(index));
  return values;
}

function softmax(logits) {
  const top = Math.max(...logits);
  const powers = logits.map((logit) => Math.exp(logit - top));
  const sum = powers.reduce((a, b) => a + b);
  return powers.map((power) => power / sum);
}

function best(scores) {
  const score = Math.max(...scores);
  return [scores.indexOf(score), score];
}

// Each yields [centre x, centre y, width, height, class, score], as fractions of the model's input.
const FAMILIES = {
  *v1(output, { labels }) {
    const [side, cells, classes] = [7, 49, labels.length];
    for (let box = 0; box < 2 * cells; box++) {
      const cell = box >> 1;
      const confidence = output[cells * classes + box];
      const [x, y, w, h] = times(4, (k) => output[cells * (classes + 2) + 4 * box + k]);
      const scores = times(classes, (index) => confidence * output[cell * classes + index]);
      yield [
        (x + (cell % side)) / side,
        (y + Math.floor(cell / side)) / side,
        w * w,
        h * h,
        ...best(scores),
      ];
    }
  },

  *v2(output, { shape, transposed, anchors, labels }) {
    const length = 5 + labels.length;
    for (const { values, column, row, columns, rows } of cellsOf(output, shape, transposed)) {
      for (const [index, [across, down]] of anchors.entries()) {
        const [x, y, w, h, objectness, ...classes] = values.slice(
          index * length,
          (index + 1) * length,
        );
        const scores = softmax(classes).map((share) => share * sigmoid(objectness));
        const centre = [(sigmoid(x) + column) / columns, (sigmoid(y) + row) / rows];
        const extent = [(Math.exp(w) * across) / columns, (Math.exp(h) * down) / rows];
        yield [...centre, ...extent, ...best(scores)];
      }
    }
  },

  v5: withObjectness,
  v6: withObjectness,

  *v8(output, { labels, transposed }, { width, height }) {
    for (const [x, y, w, h, ...scores] of vectorsOf(output, 4 + labels.length, transposed)) {
      yield [x / width, y / height, w / width, h / height, ...best(scores)];
    }
  },

  *v10(output, { transposed }, { width, height }) {
    for (const [x1, y1, x2, y2, score, index] of vectorsOf(output, 6, !transposed)) {
      const centre = [(x1 + x2) / 2 / width, (y1 + y2) / 2 / height];
      yield [...centre, (x2 - x1) / width, (y2 - y1) / height, index, score];
    }
  },

  *yolox(output, settings, { width, height }) {
    const boxes = [...withObjectness(output, settings, { width: 1, height: 1 })];
    // No offset in cells spans the finest grid, and no box is e^10 cells wide.
    const inPixels = boxes.some(
      ([x, y, w, h]) => Math.max(x, y) > Math.max(width, height) / 8 || Math.max(w, h) > 10,
    );
    const cells = [...pyramidOf(settings.strides, width, height)];
    for (let [index, [x, y, w, h, ...found]] of boxes.entries()) {
      if (!inPixels) {
        const { column, row, stride } = cells[index];
        [x, y, w, h] = [x + column, y + row, Math.exp(w), Math.exp(h)].map((n) => n * stride);
      }
      yield [x / width, y / height, w / width, h / height, ...found];
    }
  },

  *fastestdet(output, { shape }) {
    for (const { values, column, row, columns, rows } of cellsOf(output, shape, false)) {
      const [objectness, x, y, w, h, ...classes] = values;
      const scores = classes.map((share) => objectness ** 0.6 * share ** 0.4);
      yield [
        (Math.tanh(x) + column) / columns,
        (Math.tanh(y) + row) / rows,
        sigmoid(w),
        sigmoid(h),
        ...best(scores),
      ];
    }
  },
};

function* withObjectness(output, { labels, transposed }, { width, height }) {
  const boxes = vectorsOf(output, 5 + labels.length, !transposed);
  for (const [x, y, w, h, objectness, ...classes] of boxes) {
    const scores = classes.map((share) => share * objectness);
    yield [x / width, y / height, w / width, h / height, ...best(scores)];
  }
}

function* pyramidOf(strides, width, height) {
  for (const stride of strides) {
    for (let row = 0; row < height / stride; row++) {
      for (let column = 0; column < width / stride; column++) yield { column, row, stride };
    }
  }
}

// The output as vectors of `length` values, which lie along either its last axis or its first.
function* vectorsOf(output, length, last) {
  const count = output.length / length;
  for (let i = 0; i < count; i++)
    yield times(length, (k) => output[last ? i * length + k : k * count + i]);
}

function* cellsOf(output, shape, channelsLast) {
  const [rows, columns, channels] = channelsLast ? shape : [shape[1], shape[2], shape[0]];
  let cell = 0;
  for (const values of vectorsOf(output, channels, channelsLast)) {
    yield { values, column: cell % columns, row: Math.floor(cell / columns), columns, rows };
    cell++;
  }
}

const area = ([x1, y1, x2, y2]) => Math.max(0, x2 - x1) * Math.max(0, y2 - y1);
const clip = (box) => box.map((edge) => Math.min(1, Math.max(0, edge)));

function overlap(a, b) {
  const shared = area([
    Math.max(a[0], b[0]),
    Math.max(a[1], b[1]),
    Math.min(a[2], b[2]),
    Math.min(a[3], b[3]),
  ]);
  return shared / (area(a) + area(b) - shared);
}

// Gives [{ label, score, box: [x1, y1, x2, y2] }], best first, in fractions of the picture.
// `at` is the rectangle of the frame over which the picture lay.
export function decode(output, settings, frame, at) {
  const across = (x) => (x * frame.width - at.left) / at.width;
  const down = (y) => (y * frame.height - at.top) / at.height;
  const candidates = [];
  for (const [x, y, w, h, index, score] of FAMILIES[settings.family](output, settings, frame)) {
    const box = [across(x - w / 2), down(y - h / 2), across(x + w / 2), down(y + h / 2)];
    if (score >= settings.score && box.every(Number.isFinite) && area(clip(box)) > 0) {
      candidates.push({ index, score, box });
    }
  }

  const kept = [];
  for (const next of candidates.sort((a, b) => b.score - a.score)) {
    const covers = ({ index, box }) =>
      index === next.index && overlap(box, next.box) > settings.overlap;
    if (!kept.some(covers)) kept.push(next);
  }
  return kept.map(({ index, score, box }) => ({
    label: settings.labels[index] ?? `class ${index}`,
    score,
    box: clip(box),
  }));
}
