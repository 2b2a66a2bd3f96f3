"""Exports ResNet-50, ViT and GPT-2 from PyTorch into the directory that the argument names."""

import sys
from pathlib import Path

import torch
import transformers


class CachedDecoder(torch.nn.Module):
    """A language model that takes and returns its KV cache as a list of tensors."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")

    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        # Transformers builds its own mask with `vmap`, which cannot be traced.
        is_visible = (torch.arange(attention_mask.shape[1]) <= position_ids[..., None]) & (attention_mask[:, None] == 1)
        mask = torch.where(is_visible[:, None], 0.0, torch.finfo(torch.float32).min)
        output = self.model(input_ids, past_key_values=cache, attention_mask=mask, position_ids=position_ids)
        return output.logits, *(
            tensor for layer in output.past_key_values.layers for tensor in (layer.keys, layer.values)
        )


def export_model(
    model: torch.nn.Module, path: Path, inputs: dict[str, torch.Tensor], axes: dict[str, list[int]]
) -> None:
    with torch.no_grad():
        torch.onnx.export(
            model.eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def main() -> None:
    directory = Path(sys.argv[1])
    directory.mkdir(parents=True, exist_ok=True)
    for name, source in ("resnet-50", "microsoft/resnet-50"), ("vit", "google/vit-base-patch16-224"):
        if not (path := directory / f"{name}.onnx").exists():
            model = transformers.AutoModelForImageClassification.from_pretrained(source)
            export_model(model, path, {"pixel_values": torch.zeros(1, 3, 224, 224)}, {"pixel_values": [0]})
    if not (path := directory / "gpt2.onnx").exists():
        tokens = torch.ones(1, 2, dtype=torch.int64)
        inputs = {
            "input_ids": tokens,
            "attention_mask": torch.ones(1, 5, dtype=torch.int64),
            "position_ids": tokens + 1,
        }
        past = {f"past.{index}": torch.zeros(1, 12, 3, 64) for index in range(24)}
        axes = dict.fromkeys(inputs, (0, 1)) | dict.fromkeys(past, (0, 2))
        export_model(
            CachedDecoder("openai-community/gpt2"), path, inputs | past, {name: list(axes[name]) for name in axes}
        )


if __name__ == "__main__":
    main()
