"""The files on Hugging Face that models are made from."""

from functools import partial

from onnc_wasm.support.download import HubFile

RESNET18_WEIGHTS = HubFile(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "model.safetensors",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
# timm's repository has no class names. Every ImageNet-1k classifier shares this one's order.
IMAGENET_CONFIG = HubFile(
    "microsoft/resnet-50",
    "34c2154c194f829b11125337b98c8f5f9965ff19",
    "config.json",
    "a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e",
)

_minilm = partial(HubFile, "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9")
MINILM = _minilm(
    "onnx/model.onnx", "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e"
)
MINILM_INT8 = _minilm(
    "onnx/model_quantized.onnx", "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"
)
MINILM_TOKENIZER = _minilm(
    "tokenizer.json", "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0"
)
