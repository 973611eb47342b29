"""Batched L2 logistic regression: many label vectors for one feature matrix, solved by Newton's method."""

from typing import NamedTuple

import numpy as np
import torch

from personascope.resources.errors import UserError

TOLERANCE = 1e-9
MAX_NEWTON_STEPS, MAX_CG_STEPS, MAX_HALVINGS = 100, 500, 30


class LogisticFit(NamedTuple):
    mean: np.ndarray  # [width]
    scale: np.ndarray  # [width]
    weights: np.ndarray  # [problems, width], on scaled features


def fit_logistic(features: np.ndarray, labels: np.ndarray, *, penalty: float, device: str) -> LogisticFit:
    """Fit `features` [rows, width] to each row of the binary `labels` [problems, rows].

    Standardizes each feature, then minimizes the summed log loss plus penalty / 2 * |w|^2 with no intercept,
    as scikit-learn does for C = 1 / penalty. The problems share each matrix product.
    """
    # MPS has no float64.
    x = torch.as_tensor(features, device="cpu" if device == "mps" else device).double()
    mean, scale = x.mean(dim=0), x.std(dim=0, correction=0)
    scale[(x == x[0]).all(dim=0)] = 1
    x = (x - mean) / scale
    y = torch.as_tensor(labels).to(x)
    weights, logits = x.new_zeros(len(y), x.shape[1]), torch.zeros_like(y)
    initial_norm = ((0.5 - y) @ x).norm(dim=1, keepdim=True).clamp(min=1)

    def compute_loss(logits: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        log_loss = -torch.nn.functional.logsigmoid((2 * y - 1) * logits).sum(dim=1, keepdim=True)
        return log_loss + penalty / 2 * _compute_row_dot(weights, weights)

    for _ in range(MAX_NEWTON_STEPS):
        probabilities = logits.sigmoid()
        gradient = (probabilities - y) @ x + penalty * weights
        relative_norm = gradient.norm(dim=1, keepdim=True) / initial_norm
        if relative_norm.max() < TOLERANCE:
            return LogisticFit(*(tensor.cpu().numpy() for tensor in (mean, scale, weights)))
        curvature = probabilities * (1 - probabilities)
        step = _solve_newton_step(x, curvature, penalty, -gradient * (relative_norm >= TOLERANCE))
        logit_step, rate = step @ x.T, torch.ones_like(relative_norm)
        # Near the optimum the loss changes by less than its rounding error, so allow an increase that small.
        max_loss = compute_loss(logits, weights) * (1 + 1e-12)
        for _ in range(MAX_HALVINGS):
            overshoots = compute_loss(logits + rate * logit_step, weights + rate * step) > max_loss
            if not overshoots.any():
                break
            rate = torch.where(overshoots, rate / 2, rate)
        weights, logits = weights + rate * step, logits + rate * logit_step
    raise UserError(f"The probe's fit did not converge with `penalty` {penalty}. Increase `penalty`.")


def _solve_newton_step(
    x: torch.Tensor, curvature: torch.Tensor, penalty: float, target: torch.Tensor
) -> torch.Tensor:
    """Solve each Hessian system by conjugate gradients, until its residual is a tenth of `target`'s norm."""
    solution, residual, direction = torch.zeros_like(target), target, target
    error = _compute_row_dot(residual, residual)
    max_error = error / 100
    for _ in range(MAX_CG_STEPS):
        is_unsolved = error > max_error
        if not is_unsolved.any():
            break
        product = (direction @ x.T * curvature) @ x + penalty * direction
        step_size = torch.where(is_unsolved, error / _compute_row_dot(direction, product), 0)
        solution, residual = solution + step_size * direction, residual - step_size * product
        previous_error, error = error, _compute_row_dot(residual, residual)
        direction = residual + torch.where(is_unsolved, error / previous_error, 0) * direction
    return solution


def _compute_row_dot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a * b).sum(dim=1, keepdim=True)
