"""SmolLM2 as optimum and onnxruntime-genai's builder export it, and quantised as the hub has it.

optimum needs an older transformers than the builder, so its `optimum-cli` is run from the PATH.
`python -m models.published.language tests/models/exported` writes the tiny ones of the tests.
"""

import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from onnc_wasm.ir.dtypes import Array
from onnc_wasm.support.atomic import write_file

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
_TINY = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 96, "num_hidden_layers": 2}
_TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128}


def _save_checkpoint(folder: Path, layers: int, tiny: bool) -> None:
    import torch
    import transformers

    torch.manual_seed(0)
    kind = transformers.LlamaForCausalLM
    if tiny:
        config = kind.config_class(initializer_range=0.2, tie_word_embeddings=True, **_TINY)
        network = kind(config)
    else:
        network = kind.from_pretrained(SOURCE, revision=REVISION, num_hidden_layers=layers)
    # Where the older transformers looks for it.
    network.config.rope_theta = network.config.rope_parameters["rope_theta"]
    network.float().save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SOURCE, revision=REVISION).save_pretrained(folder)


def _exported(command: str, layers: int, tiny: bool) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        _save_checkpoint(Path(folder, "checkpoint"), layers, tiny)
        words = [sys.executable if word == "python" else word for word in command.split()]
        subprocess.run(words, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return onnx.load(Path(folder, "export", "model.onnx")).SerializeToString()


def by_optimum(layers: int = 30, tiny: bool = False) -> bytes:
    """In float32. The last product reads the embedding through a Transpose."""
    task = "--task text-generation-with-past"
    return _exported(f"optimum-cli export onnx -m checkpoint {task} export", layers, tiny)


def by_genai(precision: str, layers: int = 30, tiny: bool = False) -> bytes:
    """With fused operators, in `fp32` or `int4`."""
    builder = "python -m onnxruntime_genai.models.builder -i checkpoint -o export -c cache"
    command = f"{builder} -e cpu -p {precision} --extra_options hf_token=false"
    return _exported(command, layers, tiny)


def tiny_whisper_decoder() -> bytes:
    """Merged, as optimum makes it."""
    import torch
    import transformers

    torch.manual_seed(0)
    narrow = {"d_model": 16, "vocab_size": 96, "max_target_positions": 32, "init_std": 0.2}
    for side in "encoder", "decoder":
        narrow |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
    narrow |= {f"{token}_token_id": 0 for token in ("pad", "bos", "eos", "decoder_start")}
    network = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**narrow))
    task = "--task automatic-speech-recognition-with-past"
    with tempfile.TemporaryDirectory() as folder:
        network.save_pretrained(Path(folder, "checkpoint"))
        command = f"optimum-cli export onnx -m checkpoint {task} export".split()
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return Path(folder, "export", "decoder_model_merged.onnx").read_bytes()


def in_int8(source: Path) -> bytes:
    """Weights in int8, and activations quantised in each run."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        quantization.quantize_dynamic(onnx.load(source), file)
        return file.read_bytes()


def in_4_bits(source: Path, tied: bool = False) -> bytes:
    """The quantiser passes over the last product as long as it is `tied` to the embedding."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer, logger

    model = onnx.load(source)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in list(model.graph.node):
        if not tied and node.op_type == "Transpose" and node.input[0] in weights:
            values = onnx.numpy_helper.to_array(weights[node.input[0]]).T
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
            model.graph.node.remove(node)
    logger.setLevel(logging.WARNING)
    quantiser = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.topological_sort()
    quantised: bytes = quantiser.model.model.SerializeToString()
    return quantised


def step(
    random: np.random.Generator,
    batch: int,
    past: int,
    length: int,
    positions: bool,
    tiny: bool = False,
) -> dict[str, Array]:
    """The inputs of one run. The builder's files take no `positions`."""
    layers, heads, width = (2, 2, 16) if tiny else (30, 3, 64)
    feeds: dict[str, Array] = {
        "input_ids": random.integers(0, _TINY["vocab_size"], (batch, length)),
        "attention_mask": np.ones((batch, past + length), np.int64),
    }
    if positions:
        feeds["position_ids"] = np.tile(np.arange(past, past + length), (batch, 1))
    for layer in range(layers):
        for part in "key", "value":
            cached = random.standard_normal((batch, heads, past, width), np.float32)
            feeds[f"past_key_values.{layer}.{part}"] = cached
    return feeds


if __name__ == "__main__":
    write_file(Path(sys.argv[1], "llama_optimum.onnx"), by_optimum(tiny=True))
    write_file(Path(sys.argv[1], "llama_genai.onnx"), by_genai("fp32", tiny=True))
    write_file(Path(sys.argv[1], "llama_genai_q4.onnx"), by_genai("int4", tiny=True))
    write_file(Path(sys.argv[1], "whisper_decoder.onnx"), tiny_whisper_decoder())
