"""Small models that keep their promises, each with switches that break one."""

import torch
from torch import nn
from torch.nn import functional as F


class Attention(nn.Module):
    def __init__(self, width, fault):
        super().__init__()
        self.qkv, self.out, self.fault = nn.Linear(width, 3 * width), nn.Linear(width, width), fault

    def forward(self, hidden, real, cache):
        q, k, v = self.qkv(hidden).chunk(3, -1)
        if cache:
            k, v = torch.cat([cache[0], k], 1), torch.cat([cache[1], v], 1)
        new, total = q.shape[1], k.shape[1]
        start = 0 if self.fault == "mask from the start" and new > 1 else total - new
        allowed = torch.ones(new, total, dtype=torch.bool).tril(start)
        if self.fault == "one peek" and new > 5:
            allowed[3, 5] = True
        if self.fault != "no padding mask":
            allowed = allowed & real[:, None]
        if self.fault == "faint peek":
            v = v + 1e-3 * v.mean(1, keepdim=True)
        return self.out(F.scaled_dot_product_attention(q, k, v, attn_mask=allowed)), (k, v)


class Decoder(nn.Module):
    def __init__(self, fault=""):
        super().__init__()
        self.fault = fault
        self.embed, self.position = nn.Embedding(20, 8), nn.Embedding(9000, 8)
        self.attention, self.head = Attention(8, fault), nn.Linear(8, 20)
        self.dropout = nn.Dropout(0.5 * (fault == "dropout"))

    def forward(self, input_ids, attention_mask=None, past_key_values=None):
        past = past_key_values[0].shape[1] if past_key_values else 0
        total = past + input_ids.shape[1]
        real = torch.ones(len(input_ids), total) if attention_mask is None else attention_mask
        start = 0 if self.fault == "positions restart" else past
        hidden = self.embed(input_ids) + self.position(torch.arange(input_ids.shape[1]) + start)
        if self.fault == "scaled by length":
            hidden = hidden / total
        mixed, cache = self.attention(self.dropout(hidden), real.bool(), past_key_values)
        return {"past_key_values": cache, "logits": self.head(hidden + mixed)}


class Encoder(nn.Module):
    """Pools its positions. Its mask is true at the padding."""

    def __init__(self, counts_padding=False):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
        self.counts_padding = counts_padding

    def forward(self, x, key_padding_mask=None):
        hidden = self.layer(x, src_key_padding_mask=key_padding_mask)
        real = torch.ones(x.shape[:2]) if key_padding_mask is None else ~key_padding_mask
        return (hidden * real[..., None]).sum(1) / (
            x.shape[1] if self.counts_padding else real.sum(1)[:, None]
        )


class RandomFeatures(nn.Module):
    def __init__(self, kept):
        super().__init__()
        self.calls = 0
        if kept == "attribute":
            self.projection = torch.randn(4, 3, dtype=torch.float64)
        else:
            self.register_buffer("projection", torch.randn(4, 3), persistent=kept == "saved")

    def forward(self, x):
        self.calls += 1
        return (x @ self.projection).cos()


class CentresOnce(nn.Module):
    """Sets its bias from the first batch that it sees."""

    def __init__(self):
        super().__init__()
        self.bias, self.is_set = nn.Parameter(torch.zeros(4)), False

    def forward(self, x):
        if not self.is_set:
            self.bias.data, self.is_set = -x.detach().mean(0), True
        return x + self.bias


class AlwaysRandom(nn.Module):
    def forward(self, x):
        return F.dropout(x)


def one_pass_norm(x):
    variance = x.square().mean(-1, keepdim=True) - x.mean(-1, keepdim=True).square()
    return (x - x.mean(-1, keepdim=True)) / variance.sqrt()


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2


class Activation(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def forward(self, x):
        x = Halved.apply(x) if self.fault == "backward" else x
        return F.gelu(x, approximate="tanh" if self.fault == "forward" else "none")


class Block(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.linear, self.activation = nn.Linear(4, 4), Activation(fault)

    def forward(self, x):
        return x + self.activation(self.linear(x))


class Stack(nn.Module):
    """Three residual blocks, under any name. The second may have a fault."""

    def __init__(self, name, fault=""):
        super().__init__()
        self.add_module(name, nn.Sequential(Block(""), Block(fault), Block("")))

    def forward(self, x):
        return next(self.children())(x)
