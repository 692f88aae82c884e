"""Sequentially thresholded least squares, over an ensemble.

Brunton et al. 2016, "Discovering governing equations from data by sparse identification of nonlinear
dynamical systems". Zolman et al. 2024, "SINDy-RL". No step here depends on a value, so none waits for a GPU.
"""

import torch
from torch import Tensor

RIDGE = 1e-11
# A term is left out if simpler ones give all but this share of its variance, as 1 - cos^2 gives sin^2.
INDEPENDENT = 1e-8
ROUNDS = 6
# A step whose error is this many times the usual one counts half, such as one that meets a limit.
OUTLIER = 3.0


def sparse_fit(terms: Tensor, targets: Tensor, resampling: Tensor, threshold: float, smooth: int) -> Tensor:
    """Xi, (outputs, terms), with targets = Xi terms and most of it zero. The first term is the constant.

    Columns are steps, and each row of `resampling` weighs them for one member. Outliers are found from the
    first `smooth` outputs alone, since a rare reward is no outlier.
    """
    (x, x_mean, x_std), (y, y_mean, y_std) = _standardised(terms), _standardised(targets)
    x = torch.cat([terms[:1], x[1:]])
    weights = torch.ones_like(x[0])
    gram = x @ x.T / len(weights)
    left = torch.linalg.cholesky_ex(gram + RIDGE * _identity(gram))[0].diagonal().square()
    allowed = (left > INDEPENDENT).expand(len(y), -1)
    for _ in range(3):
        errors = (y - _solve(*_moments(x, y, weights), allowed) @ x)[:smooth].square()
        usual = (errors * weights).sum(-1, keepdim=True) / weights.sum() + RIDGE
        weights = 1 / (1 + (errors / usual).amax(0).square() / OUTLIER**4)
    moments, kept = _moments(x, y, resampling * weights), allowed.expand(len(resampling), -1, -1)
    is_constant = _identity(gram)[0].bool()
    for _ in range(ROUNDS):
        kept = kept & ((_solve(*moments, kept).abs() >= threshold) | is_constant)
    xi = _solve(*_moments(x, y, weights), 2 * kept.sum(0) > len(kept))
    slopes = (xi * y_std / x_std.T)[:, 1:]
    constant = y_mean + xi[:, :1] * y_std - slopes @ x_mean[1:]
    return torch.cat([constant * (constant.abs() >= threshold * y_std), slopes], 1)


def _standardised(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A row that never changes becomes zeros."""
    std, mean = torch.std_mean(values, -1, correction=0, keepdim=True)
    varies = std > 1e-12 * mean.abs()
    scale = torch.where(varies, std, mean.abs().clamp(min=1e-30))
    return (values - mean) / scale * varies, mean, scale


def _moments(x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    weighted = (x * (weights / weights.sum(-1, keepdim=True)).unsqueeze(-2)).mT
    return x @ weighted, y @ weighted


def _solve(gram: Tensor, products: Tensor, kept: Tensor) -> Tensor:
    """Least squares for each output, over the terms that it has `kept`."""
    both = kept.unsqueeze(-1) & kept.unsqueeze(-2)
    system = torch.where(both, gram.unsqueeze(-3) + RIDGE * _identity(gram), _identity(gram))
    factor = torch.linalg.cholesky_ex(system)[0]
    half = torch.linalg.solve_triangular(factor, (products * kept).unsqueeze(-1), upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True).squeeze(-1)


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)
