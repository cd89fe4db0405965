"""Makes bundles, and runs their sessions in Node."""

import numpy as np
import onnx

from tests.support import node
from tests.support.commands import succeed

# A feed is a tensor's type, dims and values, or names an output of an earlier run. No output is
# read until all runs are over and the session is released.
_PLAY = """
    Object.assign(ort.env.wasm, wasm);
    const session = await ort.InferenceSession.create(
      Array.isArray(source) ? Uint8Array.from(source) : source);
    const results = [];
    const tensorOf = ({ type, dims, values, run, output, how }) => {
      if (type) return new ort.Tensor(type, values, dims);
      const tensor = results[run][output];
      if (how === "negated") tensor.data.forEach((value, i, data) => { data[i] = -value; });
      return how === "copied" ? new ort.Tensor(tensor.data.slice(), tensor.dims) : tensor;
    };
    const each = (values, make) =>
      Object.fromEntries(Object.entries(values).map(([name, value]) => [name, make(value)]));
    const run = async (feeds) => session.run(each(feeds, tensorOf));
    for (const feeds of runs) results.push(await run(feeds).catch((error) => error.message));
    await session.release();
    const plain = ({ type, dims, data }) => ({ type, dims, values: Array.from(data, Number) });
    return results.map((result) => (typeof result === "string" ? result : each(result, plain)));
"""


def bundled(folder, *flags, says="", **models):
    """Saves each model under its name, and bundles them into `folder/ort`."""
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    files = (folder / f"{name}.onnx" for name in models)
    assert says in succeed("bundle", *files, "-o", folder / "ort", *flags)
    return folder / "ort"


def evaluate(bundle, script, **values):
    """The script has `ort`, and `refusal`, which gives the message that some work fails with."""
    start = """
        const ort = await import(entry);
        const refusal = async (work) => { try { await work(); } catch (e) { return e.message; } };
    """
    return node.evaluate(start + script, entry=(bundle / "ort.mjs").as_uri(), **values)


def play(bundle, source, runs, **flags):
    """For each run its outputs, or the message that it failed with."""

    def sent(feed):
        if isinstance(feed, dict):
            return feed
        return {"type": feed.dtype.name, "dims": feed.shape, "values": feed.ravel().tolist()}

    def received(tensor):
        return np.array(tensor["values"], tensor["type"]).reshape(tensor["dims"])

    runs = [{name: sent(feed) for name, feed in feeds.items()} for feeds in runs]
    source = list(source) if isinstance(source, bytes) else source
    return [
        result if isinstance(result, str) else {name: received(x) for name, x in result.items()}
        for result in evaluate(bundle, _PLAY, source=source, runs=runs, wasm=flags)
    ]
