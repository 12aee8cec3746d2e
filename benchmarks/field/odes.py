"""A linear differential equation, whose solution is known, for the solvers of torchdiffeq."""

import torch
import torchdiffeq


def solved(method, start, rates, times, *, adjoint=False, **options):
    """Solves y' = rates * y."""
    solver, extra = torchdiffeq.odeint, {}
    if adjoint:
        solver, extra = torchdiffeq.odeint_adjoint, {"adjoint_params": (rates,)}
    return solver(lambda _, y: rates * y, start, times, method=method, options=options, **extra)


def exact(start, rates, times):
    """What `solved` should give."""
    return start * torch.exp(rates * (times - times[0])[:, None])
