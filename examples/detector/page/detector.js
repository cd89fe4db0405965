// The page's side of the worker: promises in place of messages.

// Resolves, once the model is loaded, to { detect, threads, variant, bytes }.
export async function startDetector(config, onProgress) {
  const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  const waiting = []; // The worker answers in the order in which it is asked.

  worker.onmessage = ({ data: { progress, answer, error } }) => {
    if (progress) onProgress(progress);
    else if (error) waiting.shift().reject(new Error(error));
    else waiting.shift().resolve(answer);
  };
  worker.onerror = (event) => {
    for (const { reject } of waiting.splice(0))
      reject(new Error(event.message ?? "the worker did not start"));
  };

  const ask = (message, transfer = []) =>
    new Promise((resolve, reject) => {
      waiting.push({ resolve, reject });
      worker.postMessage(message, transfer);
    });

  async function detect(source) {
    const picture = await createImageBitmap(source);
    return ask({ picture }, [picture]);
  }

  return { detect, ...(await ask({ config })) };
}
