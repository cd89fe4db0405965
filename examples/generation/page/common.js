// What the three pages share: their files, and a form whose work is shown in a status line.

export const json = async (path) => (await fetch(path)).json();
export const library = (path) => import(`./node_modules/${path}`);
/** @returns {any} */
export const element = (selector) => document.querySelector(selector);
export const say = (text) => element("[role=status]").replaceChildren(text);
/** Lets the browser draw between two runs. */
export const pause = () => new Promise((resume) => setTimeout(resume));

export async function loadModel(folder) {
  const { files } = await json(`${folder}/package.json`);
  const { load } = await import(`./${folder}/${files.find((name) => name.endsWith(".mjs"))}`);
  return load({
    onProgress: ({ loaded, total }) => say(`Loading: ${Math.round((100 * loaded) / total)}%`),
  });
}

export async function loadTokenizer() {
  const { Tokenizer } = await library("@huggingface/tokenizers/dist/tokenizers.mjs");
  const config = await json("tokenizer_config.json");
  return { tokenizer: new Tokenizer(await json("tokenizer.json"), config), config };
}

/** A batch of one row. */
export const row = (values) => ({
  data: BigInt64Array.from(values, BigInt),
  shape: [1, values.length],
});

export function argmax(values) {
  let best = 0;
  for (let i = 1; i < values.length; i++) if (values[i] > values[best]) best = i;
  return best;
}

/** `prepare` returns what handles the form. That returns a line for the status. */
export async function start(prepare) {
  const attempt = async (work) => {
    element("button").disabled = true;
    try {
      say(await work());
    } catch (error) {
      say(String(error));
    }
    element("button").disabled = !handle;
  };
  let handle;
  element("form").addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(handle);
  });
  await attempt(async () => {
    handle = await prepare();
    return "Ready.";
  });
}
