"""What a loss should give for a batch, if its samples do not affect one another."""

import torch


def mean_of_each(loss, *tensors):
    """The mean of the losses of the samples, each in a batch of its own."""
    samples = zip(*(tensor.split(1) for tensor in tensors), strict=True)
    return torch.stack([loss(*sample) for sample in samples]).mean()
