/** @import { Build } from "./internal.mjs" */

// Up to version 7, Vite's dev server copies an installed package's code to a folder of its own,
// and leaves the other files behind. The copy's source map says where they are.
/** @param {Build} build @returns {Promise<Build>} */
export async function followVite(build) {
  try {
    if (!String(build.weights()[0]).includes("/.vite/deps/")) return build;
    // For import.meta.url, webpack would write a path of the developer's into every bundle.
    const [here] = /https?:\S+?\/\.vite\/deps\/[^?:\s]+/.exec(String(new Error().stack)) ?? [];
    if (!here) return build;
    /** @type {{ sources: string[], sourcesContent: string[] }} */
    const map = await (await fetch(`${here}.map`)).json();
    const index = map.sourcesContent.findIndex((code) => code?.includes(build.id));
    const loader = new URL(map.sources[index], here);
    /** @param {any} url */
    const moved = (url) => new URL(url.pathname.split("/").pop(), loader);
    const files = Object.entries(build.files).map(([key, file]) => [key, () => moved(file())]);
    return {
      ...build,
      files: Object.fromEntries(files),
      weights: () => build.weights().map(moved),
    };
  } catch {
    return build;
  }
}
