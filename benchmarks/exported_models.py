"""Exports healthy models with dynamic axes and random weights, and has `aifuzz check` judge each with drawn inputs.

None should give a finding. To test with only ONNX Runtime installed, name the `aifuzz` of such an environment.
"""

import argparse
import json
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import torch
import transformers
from transformers import AutoConfig, AutoModel

TEXT = {"input_ids": ["batch", "sequence"], "attention_mask": ["batch", "sequence"]}
IMAGE = {"pixel_values": ["batch", "channels", "height", "width"]}
WAVE = {"input_values": ["batch", "samples"]}
SMALL = {"num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 64, "intermediate_size": 128}
WORDS = {"vocab_size": 1000}
#: By model type: its settings, the axes of its inputs, and the shape to trace it with.
MODELS = {
    "resnet": ({"hidden_sizes": [16, 32, 64, 128], "depths": [1, 1, 1, 1]}, IMAGE, (2, 3, 64, 64)),
    "mobilenet_v2": (
        {"depth_multiplier": 0.35, "tf_padding": False, "initializer_range": 0.3},
        IMAGE,
        (2, 3, 96, 96),
    ),
    "convnext": ({"hidden_sizes": [16, 32, 64, 128], "depths": [1, 1, 1, 1]}, IMAGE, (2, 3, 64, 64)),
    "vit": (SMALL, IMAGE, (2, 3, 224, 224)),
    "bert": (SMALL | WORDS, TEXT, (2, 16)),
    "distilbert": ({"n_layers": 2, "n_heads": 4, "dim": 64, "hidden_dim": 128} | WORDS, TEXT, (2, 16)),
    "gpt2": ({"n_layer": 2, "n_head": 4, "n_embd": 64, "use_cache": False} | WORDS, TEXT, (2, 16)),
    "llama": (SMALL | WORDS | {"num_key_value_heads": 2, "use_cache": False}, TEXT, (2, 16)),
    "wav2vec2": (SMALL | {"conv_dim": [32] * 7}, WAVE, (2, 4000)),
    "hubert": (SMALL | {"conv_dim": [32] * 7, "feat_extract_norm": "layer"}, WAVE, (2, 4000)),
    "whisper": (
        {"d_model": 64, "encoder_layers": 2, "encoder_attention_heads": 4, "decoder_attention_heads": 4},
        {"input_features": ["batch", "mel_bins", "frames"]},
        (2, 80, 3000),
    ),
}


class LastHiddenState(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).last_hidden_state


def export(kind, path):
    settings, axes, shape = MODELS[kind]
    torch.manual_seed(0)
    model = AutoModel.from_config(AutoConfig.for_model(kind, **settings))
    model = LastHiddenState(model.encoder if kind == "whisper" else model, list(axes)).eval()
    examples = [torch.ones(shape, dtype=torch.int64) if axes is TEXT else torch.randn(shape) for _ in axes]
    if axes is TEXT:
        examples[1][1, -3:] = 0  # Without padding, the mask would be left out.
    names = {"input_names": list(axes), "output_names": ["hidden"]}
    if kind in ("gpt2", "llama"):  # The older exporter cannot trace their causal masks.
        shapes = tuple(dict(enumerate(symbols)) for symbols in axes.values())
        torch.onnx.export(model, tuple(examples), path, dynamic_shapes=(shapes,), verbose=False, **names)
    else:
        dynamic = {name: dict(enumerate(symbols)) for name, symbols in axes.items()} | {
            "hidden": {0: "batch"}
        }
        torch.onnx.export(
            model, tuple(examples), path, dynamic_axes=dynamic, dynamo=False, opset_version=17, **names
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aifuzz", default="aifuzz", help="the command to judge with")
    parser.add_argument("--folder", type=Path, help="where to keep the models for another run")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch:
        for kind in MODELS:
            if not (path := Path(options.folder or scratch, f"{kind}.onnx")).exists():
                export(kind, path)
            start = time.monotonic()
            command = [options.aifuzz, "check", path, "--compiler=onnxruntime", "--json"]
            result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout)
            undecided = f"{result['undecided']:,} of {result['elements']:,} undecided"
            print(
                f"{kind}: {result['verdict']} {result['title']}, {undecided}, {time.monotonic() - start:.0f} s"
            )
            print(f"  {result['sizes']} {result['notes']}", flush=True)
