"""Turning random weights into a network that answers to the picture, and does so calmly.

As they are initialised, deep networks either lose the signal or magnify every rounding error. One
pass over the photos sets each layer from the values that reach it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from zoo import photos

# For each last layer: the mean and the deviation that its outputs should have.
Heads = Mapping[nn.Module, tuple[Any, Any]]

_GREY = (114, 114, 114)
_COLOURS = (3, 12)  # The channels of a first layer. YOLOX stacks four pixels.


def pictures(
    size: Sequence[int],
    mean: Any = 0.0,
    std: Any = 1.0,
    place: tuple[float, float] | None = None,
    padding: tuple[int, int, int] = _GREY,
) -> Tensor:
    """The photos at (height, width), and the grey of padding, which should get no objects.

    They are stretched, or padded if `place` says where they lie: (0, 0) is the top left.
    """
    sides, images = (size[1], size[0]), [photos.image(name) for name in photos.CONTRASTY]
    if place:
        images = [ImageOps.pad(image, sides, color=padding, centering=place) for image in images]
    images = [*(image.resize(sides) for image in images), Image.new("RGB", sides, padding)]
    batch = torch.from_numpy(np.stack(images)) / 255
    return ((batch - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2).contiguous()


def calibrate(model: nn.Module, heads: Heads, run: Callable[[], Any], blur: float = 0.6) -> None:
    """`run` sends pictures through the model. `blur` evens its filters out, for larger regions."""
    hooks, done = [], set()

    def once(step: Callable[..., None], layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if layer not in done:  # A shared layer is set from its first use.
            done.add(layer)
            step(layer, inputs[0])

    for layer in model.eval().modules():
        if layer in heads:
            step = partial(_set_head, mean=heads[layer][0], std=heads[layer][1])
        elif isinstance(layer, nn.BatchNorm2d):
            step = _set_norm
        elif isinstance(layer, nn.Conv2d) and layer.weight.requires_grad:
            step = partial(_set_filter, blur=blur)
        elif isinstance(layer, nn.ConvTranspose2d):
            step = _set_upsampling
        else:
            continue
        hooks.append(layer.register_forward_pre_hook(partial(once, step)))
    with torch.no_grad():
        run()
    for hook in hooks:
        hook.remove()


def _set_norm(layer: nn.BatchNorm2d, values: Tensor) -> None:
    layer.running_mean.copy_(values.mean((0, 2, 3)))
    layer.running_var.copy_(values.var((0, 2, 3)))
    # Far above zero an activation is nearly straight, so errors do not grow with depth.
    layer.weight.fill_(0.25)
    layer.bias.fill_(1.0)


def _set_filter(layer: nn.Conv2d, values: Tensor, blur: float) -> None:
    """Keep the zeros round a feature map from outshouting the picture."""
    weight = layer.weight
    per_channel = torch.randn_like(weight[:, :, :1, :1])
    if weight.shape[1] in _COLOURS or layer.groups > 1:
        # Too few channels for the other way. It averages the cells that it steps over.
        inside = slice(layer.padding[0], layer.padding[0] + layer.stride[0])
        if layer.groups == 1:  # Mostly brightness: in hue, rounding weighs much more.
            per_channel = per_channel[:, :1].sign() + 0.3 * per_channel
        weight.zero_()
        weight[:, :, inside, inside] = per_channel
    else:
        # Blind to the mean of its input, it sees padding as an average place.
        weight.copy_(torch.randn_like(weight) + blur * per_channel)
        _blind_to(weight, values.mean((0, 2, 3))[None])
    weight /= weight.flatten(1).norm(dim=1)[:, None, None, None]


def _set_upsampling(layer: nn.ConvTranspose2d, values: Tensor) -> None:
    """Equal taps, or masks would be chequered."""
    layer.weight.copy_(layer.weight[:, :, :1, :1].clone().expand_as(layer.weight))


def _set_head(layer: nn.Conv2d | nn.Linear, values: Tensor, mean: Any, std: Any) -> None:
    is_map = isinstance(layer, nn.Conv2d)
    layer.weight.normal_()
    layer.bias.zero_()
    places = values.flatten(2).transpose(1, 2) if is_map else values
    if places.ndim == 3 and places.shape[1] >= 16:
        # Otherwise one photo's overall colour would get it all the objects.
        _blind_to(layer.weight, places.mean(1))
    outputs = layer.forward(values).movedim(1 if is_map else -1, 0).flatten(1)
    gain = torch.as_tensor(std) / outputs.std(1)
    layer.weight *= gain.reshape(-1, *[1] * (layer.weight.ndim - 1))
    layer.bias.copy_(torch.as_tensor(mean) - gain * outputs.mean(1))


def _blind_to(weight: Tensor, directions: Tensor) -> None:
    """Make a layer give zero for each of these input vectors."""
    basis = torch.linalg.qr(directions.T).Q
    by_channel = weight.movedim(1, -1)
    by_channel -= by_channel @ basis @ basis.T
