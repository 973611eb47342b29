import subprocess
import sys

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from personascope.resources.engine.packing import build_packing_queue, pack_sequences

# The token ids span a byte boundary, and there are only three, so prefixes are often shared.
sequence_lists = st.lists(
    st.lists(st.sampled_from([1, 255, 256]), min_size=1, max_size=7).map(np.array), min_size=1
)
deterministic = settings(derandomize=True, deadline=None, database=None)


@deterministic
@given(sequence_lists)
def test_any_order_unpacks_to_the_same_sequences(sequences):
    packing = pack_sequences(sequences)
    for tokens, slots in zip(sequences, packing.slots, strict=True):
        assert packing.tokens[slots].tolist() == tokens.tolist()
        assert packing.positions[slots].tolist() == list(range(len(tokens)))


@deterministic
@given(sequence_lists)
def test_token_attends_to_exactly_the_earlier_tokens_of_its_sequence(sequences):
    packing = pack_sequences(sequences)
    ends = packing.compute_subtree_ends()
    for slots in packing.slots:
        for position, slot in enumerate(slots):
            assert np.flatnonzero(ends[: slot + 1] > slot).tolist() == slots[: position + 1].tolist()


@deterministic
@given(sequence_lists)
def test_each_distinct_prefix_is_packed_once(sequences):
    queue = build_packing_queue(sequences)
    prefixes = {tuple(tokens[: end + 1]) for tokens in sequences for end in range(len(tokens))}
    assert (
        len(pack_sequences([sequences[index] for index in queue.order]).tokens)
        == len(prefixes)
        == queue.sizes.sum()
    )


@deterministic
@given(sequence_lists, st.integers(0, 20))
def test_only_a_batch_of_one_exceeds_the_limit(sequences, limit):
    queue, start = build_packing_queue(sequences), 0
    while start < len(sequences):
        stop = queue.find_batch_end(start, limit)
        assert start < stop <= len(sequences)
        batch = [sequences[index] for index in queue.order[start:stop]]
        assert len(batch) == 1 or len(pack_sequences(batch).tokens) <= limit
        start = stop


def test_batches_end_between_long_prefixes():
    sequences = [np.array([answer] * 100 + [question] * 5) for answer in range(3) for question in range(9)]
    assert build_packing_queue(sequences).find_batch_end(0, 270) == 9


def test_requests_can_be_built_without_torch():
    code = "import sys, personascope.resources.engine.calls; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
