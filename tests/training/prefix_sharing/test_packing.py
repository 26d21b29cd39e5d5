from hypothesis import given, settings
from hypothesis import strategies as st

from metamod.training.prefix_sharing.packing import RowGroup, assign_to_ranks, balance_groups, count_micro_batches


def build_groups(size, token_counts):
    return [RowGroup(list(range(i * size, (i + 1) * size)), count) for i, count in enumerate(token_counts)]


@settings(max_examples=60)
@given(st.lists(st.integers(1, 150), max_size=30))
def test_micro_batches_keep_groups_intact_within_token_limit(token_counts):
    groups = build_groups(2, token_counts)
    partitions = balance_groups(groups, count_micro_batches(groups, 100))
    assert sorted(row for partition in partitions for row in partition.indices) == list(range(2 * len(token_counts)))
    for partition in partitions:
        assert partition.token_count <= 100 or len(partition.indices) == 2
        assert all(row ^ 1 in partition.indices for row in partition.indices)


def test_micro_batch_count_is_minimal_and_at_least_one():
    assert count_micro_batches(build_groups(8, [50] * 6), 100) == 3
    assert count_micro_batches(build_groups(8, [900, 50, 50]), 100) == 2
    assert count_micro_batches([], 100) == 1


@settings(max_examples=60)
@given(st.integers(1, 4), st.integers(1, 4), st.data())
def test_rank_assignment_keeps_groups_intact(rank_count, groups_per_rank, data):
    token_counts = data.draw(
        st.lists(st.integers(0, 99), min_size=rank_count * groups_per_rank, max_size=rank_count * groups_per_rank)
    )
    order = assign_to_ranks(build_groups(8, token_counts), rank_count)
    assert sorted(order) == list(range(8 * len(token_counts)))
    assert all(len({row // 8 for row in order[start : start + 8]}) == 1 for start in range(0, len(order), 8))


def test_large_groups_are_assigned_to_different_ranks():
    assert assign_to_ranks(build_groups(2, [90, 80, 0, 0]), 2) == [0, 1, 6, 7, 2, 3, 4, 5]


def test_only_the_remainder_group_is_split():
    assert assign_to_ranks(build_groups(4, [30, 20, 10]), 2) == [0, 1, 2, 3, 10, 11, 4, 5, 6, 7, 8, 9]
