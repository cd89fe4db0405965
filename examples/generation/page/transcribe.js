import { argmax, element, loadModel, loadTokenizer, pause, row, say, start } from "./common.js";

const [RATE, SAMPLES, MAX_TOKENS] = [16_000, 480_000, 440];
const PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"];

/** The browser resamples, mixes to one channel, and pads with silence. */
async function samplesOf(file) {
  const context = new OfflineAudioContext(1, SAMPLES, RATE);
  const buffer = await context.decodeAudioData(await file.arrayBuffer());
  if (buffer.length > SAMPLES) throw new Error(`${file.name} is longer than 30 seconds`);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(context.destination);
  source.start();
  return (await context.startRendering()).getChannelData(0);
}

start(async () => {
  const { tokenizer, config } = await loadTokenizer();
  const spectrum = await loadModel("spectrum");
  const encoder = await loadModel("encoder");
  const decoder = await loadModel("decoder");
  const [end, ...prompt] = [config.eos_token, ...PROMPT].map((name) => tokenizer.token_to_id(name));

  return async () => {
    say("Listening…");
    const samples = await samplesOf(element("input").files[0]);
    const began = performance.now();
    const heard = encoder.run(spectrum.run({ samples })).last_hidden_state;
    const tokens = [];
    decoder.reset();
    while (tokens.length < MAX_TOKENS && tokens.at(-1) !== end) {
      const { logits } = decoder.run({
        input_ids: row(tokens.length ? tokens.slice(-1) : prompt),
        use_cache_branch: Uint8Array.of(tokens.length ? 1 : 0),
        encoder_hidden_states: heard,
      });
      tokens.push(argmax(logits.data));
      element("#result").textContent = tokenizer.decode(tokens, { skip_special_tokens: true });
      await pause();
    }
    return `${tokens.length} tokens in ${((performance.now() - began) / 1000).toFixed(1)} s.`;
  };
});
