import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import covtide as ct
from covtide.moments.columns import Derived, blocks, derive, part, read, sample

TABLE = np.arange(60, dtype=np.float32).reshape(3, 20)


def indices(size):
    ranges = st.builds(slice, st.integers(0, size), st.integers(0, size + 3))
    return ranges | st.lists(st.integers(0, size - 1), min_size=1).map(np.array) if size else ranges


@given(st.integers(1, 10**7), st.integers(1, 10**4))
def test_blocks_cover_every_column_once(n, p):
    np.testing.assert_array_equal(np.concatenate([np.arange(p)[each] for each in blocks((n, p))]), np.arange(p))


def test_a_sample_is_fixed_distinct_and_bounded():
    assert sample((10, 50)) == slice(None)
    assert len(set(sample((10, 10**6)))) == 600
    np.testing.assert_array_equal(sample((10, 10**6)), sample((10, 10**6)))


@given(st.data(), st.sampled_from([TABLE, np.asfortranarray(TABLE), Derived(TABLE, read, TABLE.shape)]))
def test_a_part_reads_and_pickles_as_its_columns(data, table):
    outer = data.draw(indices(20))
    view, expected = part(table, outer), TABLE[:, outer]
    inner = data.draw(indices(expected.shape[1]))
    assert view.shape == expected.shape
    np.testing.assert_array_equal(read(view, inner), expected[:, inner])
    copy = pickle.loads(pickle.dumps(view))
    assert type(copy) is np.ndarray
    np.testing.assert_array_equal(copy, expected)


def test_a_table_is_derived_on_demand_only_where_it_is_large_for_the_memory():
    wide = np.broadcast_to(np.float32(1), (100, 30_000))
    assert isinstance(derive(wide, read), np.ndarray)
    with ct.config(memory_limit="100MB"):
        lazy = derive(wide, read)
    assert isinstance(lazy, Derived) and read(lazy, slice(5)).shape == (100, 5)
