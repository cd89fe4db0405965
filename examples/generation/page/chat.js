import { argmax, element, library, loadModel, loadTokenizer, pause, row, start } from "./common.js";

const MAX_TOKENS = 256;

/** The likeliest tokens after a prompt, of which the cache holds the first `past`. */
function* generate(model, prompt, past, end) {
  let fresh = prompt.slice(past);
  for (let step = 0; step < MAX_TOKENS; step++) {
    const positions = fresh.map((_, i) => past + i);
    past += fresh.length;
    const mask = Array(past).fill(1);
    const rows = { input_ids: fresh, attention_mask: mask, position_ids: positions };
    const feeds = Object.fromEntries(model.inputs.map(({ name }) => [name, row(rows[name])]));
    const token = argmax(model.run(feeds).logits.data);
    if (token === end) return;
    yield token;
    fresh = [token];
  }
}

function addMessage(role, text) {
  const paragraph = Object.assign(document.createElement("p"), { className: role });
  paragraph.append(text);
  return element("#result").appendChild(paragraph);
}

start(async () => {
  const { Template } = await library("@huggingface/jinja/dist/index.js");
  const { tokenizer, config } = await loadTokenizer();
  const model = await loadModel("model");
  const template = new Template(config.chat_template);
  const messages = [];
  let held = [];

  return async () => {
    messages.push({ role: "user", content: element("input").value });
    addMessage("user", element("input").value);
    element("form").reset();
    const text = template.render({ ...config, messages, add_generation_prompt: true });
    const prompt = tokenizer.encode(text, { add_special_tokens: false }).ids;
    // An answer may be cut into other tokens once it is text, so only what agrees is kept.
    const past = prompt.findIndex((token, i) => token !== held[i]);
    model.truncate(past);
    const shown = addMessage("assistant", "");
    const answer = [];
    const began = performance.now();
    for (const token of generate(model, prompt, past, tokenizer.token_to_id(config.eos_token))) {
      answer.push(token);
      shown.textContent = tokenizer.decode(answer);
      await pause();
    }
    messages.push({ role: "assistant", content: shown.textContent });
    held = [...prompt, ...answer.slice(0, -1)];
    return `${answer.length} tokens in ${((performance.now() - began) / 1000).toFixed(1)} s.`;
  };
});
