import { element, json, library, loadModel, pause, row, say, start } from "./common.js";

function play(samples, sampleRate) {
  const context = new AudioContext();
  const buffer = new AudioBuffer({ length: samples.length, sampleRate });
  buffer.copyToChannel(samples, 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.addEventListener("ended", () => context.close());
  source.connect(context.destination);
  source.start();
  return buffer.duration;
}

start(async () => {
  const { phonemize } = await library("phonemizer/dist/phonemizer.js");
  const { phoneme_id_map: known, inference, audio } = await json("voice.json");
  const model = await loadModel("model");

  return async () => {
    say("Speaking…");
    const phonemes = `${(await phonemize(element("input").value, "en-us")).join(", ")}.`;
    element("#result").textContent = phonemes;
    await pause();
    // Piper was trained with a start, an end, and a blank between any two symbols.
    const symbols = ["^", ...[...phonemes].filter((each) => each in known), "$"].join("_");
    const ids = Array.from(symbols, (symbol) => known[symbol][0]);
    const began = performance.now();
    const { output } = model.run({
      input: row(ids),
      input_lengths: BigInt64Array.of(BigInt(ids.length)),
      scales: Float32Array.of(inference.noise_scale, inference.length_scale, inference.noise_w),
    });
    const seconds = (performance.now() - began) / 1000;
    return `${play(output.data, audio.sample_rate).toFixed(1)} s of speech in ${seconds.toFixed(1)} s.`;
  };
});
