"""Fetch an example's weights from huggingface.co and write its ONNX file, without PyTorch."""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from example_models.export import detr, resnet
from example_models.export.graph import Graph

NETWORKS = {
    "detection": ("facebook/detr-resnet-50", detr.detector),
    "classification": ("timm/resnet18.a1_in1k", resnet.classifier),
}


def write_imagenet_labels(file: Path, downloads: str) -> None:
    """timm's files name no classes. This config has the same thousand, in the same order."""
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json", cache_dir=downloads))
    names = json.loads(config.read_bytes())["id2label"]
    file.write_text("".join(f"{names[str(index)]}\n" for index in range(1000)), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m example_models.export", description=__doc__)
    parser.add_argument("example", choices=NETWORKS)
    example = parser.parse_args().example
    repository, build = NETWORKS[example]
    folder = Path(__file__).parents[1] / example
    # The download is not kept: the ONNX file holds the same weights.
    with tempfile.TemporaryDirectory() as downloads:
        weights = load_file(hf_hub_download(repository, "model.safetensors", cache_dir=downloads))
        if example == "classification":
            write_imagenet_labels(folder / "post" / "labels.txt", downloads)
    target = folder / "infer" / "1" / "model.onnx"
    partial = target.with_suffix(".partial.onnx")  # So that make never sees half a file.
    partial.write_bytes(build(Graph(weights)).SerializeToString())
    partial.replace(target)


main()
