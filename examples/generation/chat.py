"""Chats with a language model. Its cache stays in the module, and each turn adds to it."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import onnc_wasm

from .pages import write_page

FOLDER = Path("out/chat")
MAX_TOKENS = 256


def generate(model: onnc_wasm.Model, prompt: list[int], past: int, end: int) -> Iterator[int]:
    """The likeliest tokens after a prompt, of which the cache holds the first `past`."""
    names, new = {port.name for port in model.manifest.inputs}, prompt[past:]
    for _ in range(MAX_TOKENS):
        positions = np.arange(past, past := past + len(new))
        feeds = {"input_ids": [new], "attention_mask": [[1] * past], "position_ids": [positions]}
        logits = model.run({name: np.array(feeds[name]) for name in names})["logits"]
        if (token := int(logits.argmax())) == end:
            return
        yield token
        new = [token]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--page", action="store_true", help="write the page instead")
    options = parser.parse_args()
    state = {"present.*": "past_key_values.*"}
    onnc_wasm.build(options.model, FOLDER / "model", state=state, last=["logits"])
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    if options.page:
        tokenizer.save_pretrained(FOLDER, save_jinja_files=False)
        write_page("chat", FOLDER)
        return

    model, messages = onnc_wasm.load(FOLDER / "model"), []
    held: list[int] = []
    print("Type a message. Ctrl-D ends.", file=sys.stderr)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        # An answer may be cut into other tokens once it is text, so only what agrees is kept.
        past = next((i for i, token in enumerate(held) if token != prompt[i]), len(held))
        model.truncate(past)
        answer, streamer = [], TextStreamer(tokenizer)
        for token in generate(model, prompt, past, tokenizer.eos_token_id):
            answer.append(token)
            streamer.put(np.array([token]))
        streamer.end()
        messages.append({"role": "assistant", "content": tokenizer.decode(answer)})
        held = [*prompt, *answer[:-1]]


if __name__ == "__main__":
    main()
