"""Times a token of SmolLM2 at 4 bits beside llama.cpp in WebAssembly, both in Chromium."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import transformers

import onnc_wasm
from benchmarks import machine, race
from benchmarks.cases import STATE
from models.published import catalogue, language

# Both must go on with " Paris", after which the timed token is the 33rd.
_TEXT = "The capital of Italy is Rome. " * 4 + "The capital of France is"
_PAST = 32


def write_gguf(file: Path) -> None:
    """As `llama-quantize` makes Q4_0: the tied embedding has 8 bits."""
    source = language.SOURCE
    network = transformers.LlamaForCausalLM.from_pretrained(source, revision=language.REVISION)
    config, writer = network.config, gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")  # It is given tokens, but will not load without these.
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([f"t{number}" for number in range(config.vocab_size)])
    writer.add_token_merges(["t 0"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in network.named_parameters():
        values, kind = parameter.detach().float().numpy(), None
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, not halves.
            halves = values.reshape(-1, 2, config.head_dim // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 2:
            kind = gguf.GGMLQuantizationType["Q8_0" if "embed" in name else "Q4_0"]
            values = gguf.quantize(values, kind)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    machine.install_peer()
    tokenizer = transformers.AutoTokenizer.from_pretrained(language.SOURCE)
    prompt, (expected,) = tokenizer.encode(_TEXT)[-_PAST - 1 :], tokenizer.encode(" Paris")
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(Path(folder, "model.gguf"))
        builds = ["smollm2-q4", "smollm2-genai-q4"]
        for name in builds:
            onnc_wasm.build(catalogue.path(name), Path(folder, name), **STATE)
        shutil.copytree(machine.FOLDER / "node_modules/@wllama/wllama/esm", Path(folder, "wllama"))
        job = {"folder": folder, "builds": builds, "prompt": prompt, "expected": expected}
        job |= {"chromium": shutil.which("chromium"), "rounds": race.ROUNDS}
        worker = machine.FOLDER / "workers" / "wllama.mjs"
        done = subprocess.run([machine.node(), worker, json.dumps(job)], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    times = {name: np.median(each) for name, each in json.loads(done.stdout).items()}
    for name, time in times.items():
        print(f"{name}: {time:.3g} ms a token, {times['wllama'] / time:.2f} times wllama's speed")


if __name__ == "__main__":
    main()
