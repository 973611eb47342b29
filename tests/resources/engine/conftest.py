from itertools import pairwise

import numpy as np
import pytest
import torch

from personascope.resources.engine import attention, budget, cache, packed
from personascope.resources.engine.engine import Engine


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return request.param


@pytest.fixture
def sequences():
    """Shuffled sequences of 2 to 240 tokens: nested prefixes, repeats, and one that another extends."""
    generator = np.random.default_rng(0)
    prefixes = [generator.integers(256, size=length).tolist() for length in (0, 4, 30, 210)]
    rows = [
        prefixes[i % 4] + generator.integers(3, size=generator.integers(2, 30)).tolist() for i in range(14)
    ]
    rows += [rows[1], rows[2], rows[2][:20], [7, 7]]
    return [rows[index] for index in generator.permutation(len(rows))]


@pytest.fixture
def set_batch_tokens(monkeypatch):
    return lambda token_limit: monkeypatch.setattr(
        budget.MemoryBudget, "get_token_limit", lambda *_: token_limit
    )


@pytest.fixture
def relative_error():
    def compute_relative_error(values, reference):
        assert [np.shape(part) for part in values] == [np.shape(part) for part in reference]
        values, reference = (np.concatenate([np.ravel(p) for p in parts]) for parts in (values, reference))
        return np.abs(values - reference).max() / np.abs(reference).max()

    return compute_relative_error


@pytest.fixture
def load_engine():
    def load_with_defaults(directory, **options):
        defaults = {
            "revision": None,
            "dtype": "float32",
            "device": "cpu",
            "memory_gb": None,
            "cache_dir": None,
        }
        return Engine.load(str(directory), **{**defaults, **options})

    return load_with_defaults


@pytest.fixture
def emulated_flash(monkeypatch):
    """Replace the flash attention kernel with plain tensor operations, to test its indices without a GPU."""

    def emulate_flash_attention(
        query, key, value, query_starts, key_starts, max_lengths, scale, *, key_lengths=None
    ):
        lengths = key_starts.diff() if key_lengths is None else key_lengths
        assert query_starts.diff().max() <= max_lengths[0] and lengths.max() <= max_lengths[1]
        outputs = []
        for (first, last), start, length in zip(
            pairwise(query_starts), key_starts[:-1], lengths, strict=True
        ):
            keys, values = (
                states[start : start + length].repeat_interleave(query.shape[1] // key.shape[1], 1)
                for states in (key, value)
            )
            scores = torch.einsum("qhd,khd->hqk", query[first:last], keys) * scale
            scores = scores + torch.full_like(scores, -torch.inf).triu(length - (last - first) + 1)
            outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), values))
        return torch.cat(outputs)

    monkeypatch.setattr(packed, "can_use_flash", lambda model: True)
    monkeypatch.setattr(attention, "run_flash_attention", emulate_flash_attention)
    monkeypatch.setattr(cache, "run_flash_attention", emulate_flash_attention)
