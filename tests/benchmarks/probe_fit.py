"""Times the probe study's fits at Qwen3-32B's width, on simulated activations, against scikit-learn.

python tests/benchmarks/probe_fit.py [WIDTH]
"""

import sys
import time

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from personascope.assets.probe.logistic import fit_logistic

ROWS, LAYERS, SEEDS, NULLS, PENALTY, TOKENS_PER_FACT = 2560, 16, 3, 20, 10, 5
TARGET_SECONDS = 60


def simulate_activations(rng, width):
    """Return two rows for each token, with a power-law spectrum and a small shift between the two labels."""
    spectrum = np.arange(1, 513, dtype=np.float32)[:, None] ** 0.5
    mixing = rng.standard_normal((512, width), np.float32) / spectrum

    def draw_noise(row_count):
        correlated = rng.standard_normal((row_count, 512), np.float32) @ mixing
        return correlated + rng.standard_normal((row_count, width), np.float32)

    labels = np.repeat([0, 1], ROWS // 2)
    hidden = np.tile(draw_noise(ROWS // 2), (2, 1)) + 0.2 * draw_noise(ROWS)
    return hidden + 0.05 * draw_noise(1) * labels[:, None].astype(np.float32), labels


def measure_call(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def main(width):
    device, rng, total_seconds = "cuda" if torch.cuda.is_available() else "cpu", np.random.default_rng(0), 0

    def measure_fit(hidden, labels):
        return measure_call(lambda: fit_logistic(hidden, labels, penalty=PENALTY, device=device))

    for _ in range(LAYERS):
        hidden, labels = simulate_activations(rng, width)
        # One fit for each seed, and one more that chooses the layer.
        total_seconds += sum(measure_fit(hidden, labels[None])[1] for _ in range(SEEDS + 1))
    for _ in range(SEEDS):
        swaps = np.tile(
            rng.integers(2, size=(NULLS, ROWS // 2 // TOKENS_PER_FACT)).repeat(TOKENS_PER_FACT, axis=1), 2
        )
        problems = np.vstack([labels, labels ^ swaps])
        fit, seconds = measure_fit(hidden, problems)
        total_seconds += seconds

    scaled = StandardScaler().fit_transform(hidden.astype(float))
    baseline = LogisticRegression(alpha=PENALTY, fit_intercept=False, max_iter=10_000)
    probe_seconds, null_seconds = (measure_call(lambda y=y: baseline.fit(scaled, y))[1] for y in problems[:2])
    expected = baseline.set_params(tol=1e-10, solver="newton-cg").fit(scaled, labels).coef_[0]
    print(f"device: {torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}, width {width}")
    print(f"scikit-learn, default tolerance: probe {probe_seconds:.2f} s, null probe {null_seconds:.2f} s")
    baseline_seconds = (LAYERS * (SEEDS + 1) + SEEDS) * probe_seconds + SEEDS * NULLS * null_seconds
    print(f"  so {baseline_seconds:.0f} s for the job, by extrapolation")
    print(f"largest difference from its converged weights: {np.abs(fit.weights[0] - expected).max():.1e}")
    print(f"personascope: {total_seconds:.1f} s (target {TARGET_SECONDS} s)")
    return total_seconds <= TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 5120))
