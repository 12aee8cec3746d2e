"""One layer under an adapter from peft, and what merging or saving the adapter makes of it."""

import copy

import peft
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

# Each takes an input of shape [batch, 8, 8, 8].
_LAYERS = {
    "linear": lambda: nn.Linear(8, 16),
    "square": lambda: nn.Linear(8, 8, bias=False),
    "gpt2": lambda: Conv1D(16, 8),
    "conv": lambda: nn.Conv2d(8, 16, 3),
    "strided": lambda: nn.Conv2d(8, 16, 3, stride=2, padding=1),
    "dilated": lambda: nn.Conv2d(8, 16, 3, dilation=2),
    "reflecting": lambda: nn.Conv2d(8, 16, 3, padding=1, padding_mode="reflect"),
    "oblong": lambda: nn.Conv2d(8, 16, (1, 3)),
}


def adapted(method, layer, options):
    """`method` is the name of a config without its `Config`. Trainable weights are moved, as by training."""
    config = getattr(peft, f"{method}Config")(target_modules=["0"], **options)
    model = peft.get_peft_model(nn.Sequential(_LAYERS[layer]()), config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def merged(model):
    """A plain layer, whose weight holds the adapter."""
    return copy.deepcopy(model).merge_and_unload()


def unmerged(model):
    """The model after its adapter was merged and taken out again."""
    model = copy.deepcopy(model)
    model.merge_adapter()
    model.unmerge_adapter()
    return model
