"""Models, losses and hooks for parallel training. Those with a planted bug say so."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks as hooks  # noqa: F401


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def total(tensor):
    result = tensor.detach().clone()
    if dist.is_initialized():
        dist.all_reduce(result)
    return result


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(6, 10)
        self.last = nn.Linear(10, 3)

    def features(self, x):
        return self.first(x).tanh()

    def forward(self, x):
        return self.last(self.features(x))


class TiedLanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        self.decode = nn.Linear(8, 11, bias=False)
        self.decode.weight = self.embed.weight

    def forward(self, tokens):
        return self.decode(self.block(self.embed(tokens)))


class Fusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.image, self.sound = nn.Linear(4, 3), nn.Linear(2, 3)

    def forward(self, batch, scale=1.0):
        return {"fused": [scale * self.image(batch["image"]) * self.sound(batch["sound"])], "mask": None}


class Experts(nn.Module):
    """Each rank uses only the experts that its samples choose."""

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(6, 3) for _ in range(3))

    def forward(self, x, choice):
        output = x.new_zeros(len(x), 3)
        for index in choice.unique().tolist():
            output[choice == index] = self.experts[index](x[choice == index])
        return output


class Frozen(Net):
    def __init__(self):
        super().__init__()
        self.first.requires_grad_(False)


class Recomputed(Net):
    def forward(self, x):
        return self.last(torch.utils.checkpoint.checkpoint(self.features, x, use_reentrant=False))


class Transposed(Net):
    def forward(self, x):
        return super().forward(x).T


class OnTheKink(Net):
    """One unit's input is zero but for rounding, which falls the other way on the ranks."""

    def forward(self, x):
        hidden = self.first(x)
        if not hasattr(self, "level"):
            self.level = hidden[0, 0].item() - 1e-7 * (1 if dist.is_initialized() else -1)
        shift = torch.zeros_like(hidden)
        shift[0, 0] = self.level if rank() == 0 else 0
        return self.last((hidden - shift).relu())


class Unused(Net):
    """Bug: a layer that forward never reaches."""

    def __init__(self):
        super().__init__()
        self.forgotten = nn.Linear(2, 2)


class Noise(Net):
    """Bug: random state that is neither broadcast nor saved."""

    def __init__(self):
        super().__init__()
        self.offset = random.random()

    def forward(self, x):
        return super().forward(x + self.offset)


class Stray(Net):
    """Bug: a plain tensor does not follow its module to a device."""

    def __init__(self):
        super().__init__()
        self.offset = torch.zeros(6)


class RandomBuffer(Net):
    def __init__(self, persistent=True):
        super().__init__()
        self.register_buffer("gain", torch.rand(6), persistent=persistent)

    def forward(self, x):
        return super().forward(x * self.gain)


class RunningMean(Net):
    """Bug, unless `reduced`: the buffer follows one slice."""

    def __init__(self, reduced=False):
        super().__init__()
        self.reduced = reduced
        self.register_buffer("seen", torch.zeros(6))

    def forward(self, x):
        self.seen += total(x.sum(0)) if self.reduced else x.detach().sum(0)
        return super().forward(x)


class Counting(Net):
    """Bug, unless it is saved and runs on no replicas: the output depends on a plain attribute."""

    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) / self.calls


class CountingInBackward(Net):
    """Bug: a plain attribute scales the gradients by a thousandth, and no loss shows it at once."""

    calls = 0

    def forward(self, x):
        self.calls += 1
        output = super().forward(x)
        return output + 1e-3 * self.calls * (output - output.detach())


class LateBug(Counting):
    """Bug: from its seventh call on, it centres each slice a little."""

    def forward(self, x):
        return super().forward(x - 0.05 * (self.calls >= 6) * x.mean(0))


class SavedCounting(Counting):
    def get_extra_state(self):
        return self.calls

    def set_extra_state(self, state):
        self.calls = state


class SavedTwice(Net):
    """Bug: the state dict has a weight under an old name too."""

    def state_dict(self, *args, **kwargs):
        state = super().state_dict(*args, **kwargs)
        state["old.weight"] = state["first.weight"]
        return state

    def load_state_dict(self, state):
        return super().load_state_dict(state, strict=False)


class PartlyLoaded(Net):
    """Bug: one layer is passed over."""

    def load_state_dict(self, state):
        return super().load_state_dict({k: v for k, v in state.items() if "last" not in k}, strict=False)


class Unpicklable(Net):
    def get_extra_state(self):
        return lambda: None


class AsksForItsDtype(Net):
    """Bug under DataParallel, whose replicas have no `parameters()`."""

    def forward(self, x):
        return super().forward(x.to(next(self.parameters()).dtype))


class DrawsInVain(Net):
    def forward(self, x):
        return super().forward(x) + 0 * torch.rand(())


class NeedsAGroup(Net):
    def forward(self, x):
        count = x.new_tensor(len(x))
        dist.all_reduce(count)
        return super().forward(x) / count


class Misbehaving(Net):
    """Does `what` on one rank, at one `place` of its second step."""

    def __init__(self, what, place, on=1):
        super().__init__()
        self.what, self.place, self.on, self.calls = what, place, on, 0
        if place == "constructor":
            self.misbehave()

    def forward(self, x):
        self.calls += 1
        if self.place == "forward" and self.calls == 2:
            self.misbehave()
        output = super().forward(x)
        if self.place == "backward" and self.calls == 2:
            output.register_hook(lambda _: self.misbehave())
        return output

    def misbehave(self):
        if rank() != self.on or not dist.is_initialized():
            return
        if self.what == "raise":
            raise KeyError("planted")
        actions = {
            "hang": lambda: time.sleep(600),
            "segfault": lambda: os.kill(os.getpid(), signal.SIGSEGV),
            "exit": lambda: sys.exit(3),
            "collective": lambda: dist.all_reduce(torch.ones(1)),
        }
        actions[self.what]()


class Talkative(Net):
    def forward(self, x):
        print(f"{len(x)} rows, {os.environ.get('GREETING')}, {torch.get_num_threads()} threads")
        print("a warning", file=sys.stderr)
        return super().forward(x)


class FailsOnce(Net):
    def forward(self, x):
        if rank() == 1 and not Path("tried").exists():
            Path("tried").touch()
            raise RuntimeError("first attempt")
        return super().forward(x)


class SlowOnOneRank(Net):
    def forward(self, x):
        if rank() == 1:
            time.sleep(0.05)
            self.ballast = torch.ones(4_000_000)
            del self.ballast
        return super().forward(x)


class WrongBackward(nn.Linear):
    def forward(self, input):
        output = super().forward(input)
        return output + (output - output.detach())


def with_a_head(module, width=2):
    return nn.Sequential(module, nn.Linear(3, width))


def forgets_to_return(module):
    module.eval()


def local_penalty(model, x):
    return model(x).square().mean() + 0.1 * sum(each.square().sum() for each in model.parameters())


def centred(output):
    """Bug: the mean is one slice's."""
    return (output - output.mean(0)).square().mean()


def gathered_without_gradient(output):
    """Bug: the loss is right, but each rank sends back only its own rows' share of the gradient."""
    mean = total(output.sum(0)) + output.sum(0) - output.detach().sum(0)
    return F.softplus(mean / total(output.new_tensor(len(output)))).sum()


def summing_hook(state, bucket):
    """Bug: it does not divide by the world size."""
    return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda done: done.value()[0])


def silent_hook(state, bucket):
    """Bug: nothing is exchanged."""
    future = torch.futures.Future()
    future.set_result(bucket.buffer())
    return future


class RankDependentSgd(torch.optim.SGD):
    """Bug: one rank has another learning rate."""

    def __init__(self, parameters):
        super().__init__(parameters, lr=0.1 + 0.1 * rank())
