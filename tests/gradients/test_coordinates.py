"""Complex, sparse and symmetric tensors."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.gradients.harness import custom, normal, skewed, tampered

pytestmark = pytest.mark.slow

COMPLEX = {
    "holomorphic": torch.sin,
    "abs": torch.abs,
    "angle": torch.angle,
    "conj": lambda z: z.conj(),
    "mixed": lambda z: z * z.conj() + z.real,
    "fft": torch.fft.fft,
    "gram": lambda z: z @ z.mH,
    "norm": torch.linalg.norm,
}


@pytest.mark.parametrize("shape", [(3, 4), (40, 50)], ids=str)
@pytest.mark.parametrize("dtype", [torch.complex128, torch.complex64], ids=str)
@pytest.mark.parametrize("op", COMPLEX)
def test_complex(check, op, dtype, shape):
    check.tells_apart(COMPLEX[op], normal(*shape, dtype=dtype))


@pytest.mark.parametrize("size", [4, 2000])
def test_complex_mistakes(check, size):
    z = normal(size, dtype=torch.complex128)
    check.fails(custom(torch.sin, lambda g, z: g * z.cos()), z, says="conjugate")
    assert check.fails(lambda z: tampered(z, torch.conj).sin(), z).pattern == "conjugate"
    check.fails(lambda z: tampered(z, lambda g: g.real + 0j).sin(), z, says=".imag")
    check.passes(torch.polar, normal(size).abs() + 0.1, normal(size))
    check.passes(torch.abs, z * (torch.arange(size) % 2))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("side", [5, 80])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_sparse_inputs(check, layout, dtype, side):
    dense = normal(side, side, dtype=dtype) * (torch.rand(side, side) < 0.3).fill_diagonal_(True)
    a, b = dense.to_sparse(layout=layout), normal(side, 3, dtype=dtype)
    check.passes(torch.sparse.mm, a, b)
    check.passes(lambda a: a * 2, a)
    result = check.fails(lambda a: skewed(a.to_dense(), 2, side + 1).sin(), a)
    assert result.worst[0].variable_index == (1, 1)


def test_more_sparse_ops(check):
    a = (normal(6, 6) * (torch.rand(6, 6) < 0.5)).to_sparse()
    check.passes(lambda a: torch.sparse.softmax(a, 1), a)
    check.passes(torch.sparse.sum, a)
    check.passes(lambda a: torch.sparse.sum(a, 0), a)
    check.passes(torch.Tensor.to_sparse, normal(3, 4))
    repeated = torch.sparse_coo_tensor([[0, 0, 2]], normal(3, 2), (4, 2), check_invariants=True)
    check.passes(lambda a: a.to_dense().sin(), repeated)


def test_a_huge_sparse_matrix_is_never_made_dense(check):
    indices = torch.randint(300_000, (2, 50))
    a = torch.sparse_coo_tensor(indices, normal(50), (300_000, 300_000), check_invariants=True).coalesce()
    check.passes(lambda a: a * 3, a)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_sparse_gradients(check, dtype):
    result = check.passes(nn.Embedding(50, 4, sparse=True).to(dtype), torch.tensor([1, 7, 7, 3]))
    assert not any("refuses" in note for note in result.notes)
    index = torch.tensor([1, 7, 7, 3])
    check.passes(lambda w: F.embedding(index, w, sparse=True), normal(10, 4, dtype=dtype))
    check.fails(lambda w: F.embedding(index, w, scale_grad_by_freq=True), normal(10, 4, dtype=dtype))


SYMMETRIC = {
    "cholesky": torch.linalg.cholesky,
    "eigvalsh": torch.linalg.eigvalsh,
    "eigenvectors": lambda a: torch.linalg.eigh(a)[1].abs(),
    "logdet": lambda a: torch.linalg.slogdet(a)[1],
    "inverse": torch.linalg.inv,
}


@pytest.mark.parametrize("shape", [(4, 4), (2, 3, 3), (40, 40)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.complex128], ids=str)
@pytest.mark.parametrize("op", SYMMETRIC)
def test_symmetric_inputs(check, op, dtype, shape):
    root = normal(*shape, dtype=dtype)
    a = root @ root.mH / shape[-1] + torch.eye(shape[-1])
    a = (a + a.mH) / 2
    check.passes(SYMMETRIC[op], a, symmetric=True)
    result = check.fails(lambda a: SYMMETRIC[op](skewed(a, 1.5, 1)), a, symmetric=True)
    assert result.worst[0].variable_index[-2:] == (0, 1)


def test_only_declared_inputs_are_moved_symmetrically(check):
    a = normal(4, 4)
    a = a @ a.T + torch.eye(4)
    check.fails(torch.linalg.cholesky, a, says="symmetric")
    check.fails(lambda a: tampered(a, torch.t).sin(), a)
