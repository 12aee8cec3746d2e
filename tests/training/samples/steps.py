"""Training steps, optimizers and checkpoint code as users write them, right and wrong."""

import contextlib

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self, dropout=0.0, recompute=None):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Dropout(dropout))
        self.head = nn.Linear(8, 4)
        self.recompute = recompute

    def forward(self, x):
        if self.recompute is None:
            return self.head(self.body(x))
        return self.head(checkpoint(self.body, x, use_reentrant=False, preserve_rng_state=self.recompute))

    def loss(self, x, labels):
        return F.cross_entropy(self(x), labels)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(groups(self), lr=0.01)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def groups(model):
    biases = [each for each in model.parameters() if each.dim() == 1]
    weights = [each for each in model.parameters() if each.dim() > 1]
    return [{"params": weights}, {"params": biases, "weight_decay": 0.0}]


def update(optimizer, loss):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


def plain(model, optimizer, x, labels):
    return update(optimizer, F.cross_entropy(model(x), labels))


def clipped(model, optimizer, scheduler, x, labels):
    loss = model.loss(x, labels)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.05)
    optimizer.step()
    scheduler.step()
    model.zero_grad(set_to_none=False)
    return loss.item()


def clips_too_early(model, optimizer, x, labels):
    nn.utils.clip_grad_norm_(model.parameters(), 0.05)
    return plain(model, optimizer, x, labels)


def schedules_too_early(model, optimizer, scheduler, x, labels):
    scheduler.step()
    return plain(model, optimizer, x, labels)


def keeps_gradients(model, optimizer, x, labels):
    loss = F.cross_entropy(model(x), labels)
    loss.backward()
    optimizer.step()
    return loss


def with_closure(model, optimizer, x, labels):
    def closure():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        return loss

    return optimizer.step(closure)


def by_hand(model, x, labels, rate):
    loss = F.cross_entropy(model(x), labels)
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= rate * parameter.grad
    model.zero_grad()
    return loss


def scaled(model, optimizer, x, labels, unscale):
    """Loss scaling, which must be undone before clipping."""
    scaler = torch.amp.GradScaler("cpu", init_scale=64)
    loss = F.cross_entropy(model(x), labels)
    scaler.scale(loss).backward()
    if unscale:
        scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 0.05)
    scaler.step(optimizer)
    optimizer.zero_grad()
    return loss


def counted(logits, labels):
    """Its mean over the ranks is the mean over all labels that are not ignored."""
    count, ranks = (labels >= 0).sum(), 1
    if dist.is_initialized():
        dist.all_reduce(count)
        ranks = dist.get_world_size()
    return F.cross_entropy(logits, labels, reduction="sum") * ranks / count


def reports_the_mean(model, optimizer, x, labels):
    loss = plain(model, optimizer, x, labels).detach()
    if dist.is_initialized():
        dist.all_reduce(loss)
        loss /= dist.get_world_size()
    return loss


def accumulates(model, optimizer, x, labels, last_syncs=True):
    total = 0
    for index, (part, wanted) in enumerate(zip(x.tensor_split(2), labels.tensor_split(2), strict=True)):
        with contextlib.nullcontext() if index and last_syncs else model.no_sync():
            loss = F.cross_entropy(model(part), wanted, reduction="sum") / max(len(x), 1)
            loss.backward()
        total += loss.item()
    optimizer.step()
    optimizer.zero_grad()
    return total


def explodes(model):
    raise ZeroDivisionError("planted")


class SubclassedAdam(torch.optim.Adam):
    def step(self, closure=None):
        return super().step(closure)


class HandwrittenAdam(torch.optim.Optimizer):
    def __init__(self, parameters, lr, corrects_bias=True):
        super().__init__(parameters, {"lr": lr})
        self.corrects_bias = corrects_bias

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                step = state["step"] = state.get("step", 0) + 1
                state["mean"] = 0.9 * state.get("mean", 0) + 0.1 * p.grad
                state["square"] = 0.999 * state.get("square", 0) + 0.001 * p.grad**2
                mean = state["mean"] / (1 - 0.9**step if self.corrects_bias or step == 1 else 1)
                p -= group["lr"] * mean / ((state["square"] / (1 - 0.999**step)).sqrt() + 1e-8)


class ForgetfulSchedule(torch.optim.lr_scheduler.LRScheduler):
    """Its warm-up of three steps starts again after a resume."""

    def get_lr(self):
        return [rate * min(1, (self.last_epoch + 1) / 3) for rate in self.base_lrs]

    def state_dict(self):
        return {}


def save(model, optimizer, scheduler, path, rank):
    if rank == 0:
        parts = (model, optimizer, scheduler)
        torch.save([part.state_dict() for part in parts if part], path / "state.pt")


def load(model, optimizer, scheduler, path):
    for part, state in zip((model, optimizer, scheduler), torch.load(path / "state.pt"), strict=False):
        part.load_state_dict(state)


def load_weights(model, path):
    model.load_state_dict(torch.load(path / "state.pt")[0])


def save_shards(model, optimizer, path):
    dcp.save(
        dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True)), checkpoint_id=path
    )


def load_shards(model, optimizer, path, with_optimizer=True):
    weights, moments = get_state_dict(model, optimizer)
    dcp.load({"model": weights} | ({"optimizer": moments} if with_optimizer else {}), checkpoint_id=path)
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)


def save_own_file(model, path, rank):
    torch.save([each.to_local() for each in model.parameters()], path / f"{rank}.pt")


@torch.no_grad()
def load_own_file(model, path, rank):
    """Right only on as many ranks as saved."""
    for parameter, shard in zip(model.parameters(), torch.load(path / f"{rank}.pt"), strict=True):
        parameter.to_local()[: len(shard)] = shard
