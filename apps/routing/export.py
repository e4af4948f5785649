"""Turn a sentence-transformers model into the int8 ONNX folder that workers serve.

This is the only module that imports torch. It runs as a child process, which `encoder.py` starts:
`python export.py MODEL FOLDER`. It needs neither Django nor the rest of the project.
"""

import json
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any

# The opening of a text says what it is about, and attention grows with the square of the length.
MAX_TOKENS = 192
SAMPLE = "Where is my order? 我的订单到哪里了"


def _even_out(model: Any, texts: list[str]) -> None:
    """Rescale each linear layer's input channels so that int8 loses less (SmoothQuant).

    A few channels are far larger than the rest and would use up all 256 levels. Dividing them, and
    multiplying their weights, leaves the layer's result as it was.
    """
    import torch

    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    peaks: dict[Any, torch.Tensor] = {}

    def watch(layer: Any, inputs: tuple[torch.Tensor]) -> None:
        peak = inputs[0].abs().reshape(-1, layer.in_features).amax(0)
        peaks[layer] = torch.maximum(peak, peaks.get(layer, peak))

    hooks = [layer.register_forward_pre_hook(watch) for layer in layers]
    model.encode(texts)
    for hook in hooks:
        hook.remove()
    for layer, peak in peaks.items():
        scale = (peak.clamp(min=1e-3) / layer.weight.data.abs().amax(0).clamp(min=1e-3)).sqrt()
        layer.weight.data = layer.weight.data * scale
        layer.register_forward_pre_hook(lambda _, inputs, by=1 / scale: inputs[0] * by)


def export(name: str, folder: Path) -> None:
    import torch
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        name, device="cpu", model_kwargs={"dtype": torch.float32, "attn_implementation": "eager"}
    ).eval()
    phrases = re.split(r"[|;\n]", Path(__file__).with_name("phrasebook.txt").read_text("utf-8"))
    _even_out(model, phrases[::5])

    class OneText(torch.nn.Module):
        """The model with its own pooling. One text at a time needs no padding, and so no mask."""

        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: torch.Tensor) -> Any:
            return self.model({"input_ids": ids, "attention_mask": torch.ones_like(ids)})["sentence_embedding"][0]

    tokenizer = model.tokenizer.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(min(model.max_seq_length or MAX_TOKENS, MAX_TOKENS))
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)

    full = folder / "full.onnx"
    torch.onnx.export(
        OneText().eval(),
        (torch.tensor([tokenizer.encode(SAMPLE).ids]),),
        str(full),
        input_names=["ids"],
        output_names=["text"],
        dynamic_axes={"ids": {1: "length"}},
        opset_version=17,
        dynamo=False,
    )
    quantize_dynamic(full, folder / "model.onnx", weight_type=QuantType.QInt8, per_channel=True)
    full.unlink()
    prompts = {kind: model.prompts.get(kind) or "" for kind in ("query", "document")}
    (folder / "prompts.json").write_text(json.dumps(prompts))


def _exit_with_parent() -> None:
    # The parent holds the other end of this pipe, so it closes however the parent ends.
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        export(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:
        (Path(sys.argv[2]) / "failure.txt").write_text(f"{type(error).__name__}: {error}", "utf-8")
        raise
