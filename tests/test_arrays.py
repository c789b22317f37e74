import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from detect_eval.arrays import balanced_slices, falling_order, gathered, spans, stable_order
from detect_eval.parallel import thread_count, thread_map, using_threads


@given(st.lists(st.floats(allow_nan=False) | st.sampled_from([0.0, -0.0, 0.5, 0.5 + 1e-12, 0.5 - 1e-12, 1e300, 1e301])))
def test_falling_order_is_a_stable_sort(values):
    assert falling_order(np.array(values)).tolist() == np.argsort(-np.array(values), kind="stable").tolist()


@given(st.lists(st.integers(0, 2**62) | st.integers(0, 70_000) | st.integers(0, 3)))
def test_stable_order_is_a_stable_sort(keys):
    assert stable_order(np.array(keys, np.int64)).tolist() == sorted(range(len(keys)), key=keys.__getitem__)


SPANS = st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100) | st.sampled_from([31, 32, 33, 64])))


@given(SPANS, st.sampled_from([(np.uint8, ()), (np.float64, (2,))]), st.sampled_from("CF"))
def test_spans_are_ranges_end_to_end_and_gather_their_items(pairs, kind, order):
    starts, sizes = np.array(pairs, np.int64).reshape(-1, 2).T
    expected = [at for start, size in pairs for at in range(start, start + size)]
    items = np.random.default_rng(0).uniform(0, 255, (max(expected, default=-1) + 1, *kind[1])).astype(kind[0], order)

    assert spans(starts, sizes).tolist() == expected
    assert np.array_equal(gathered(items, starts, sizes), items[expected])


@given(st.lists(st.integers(0, 50)), st.integers(1, 60))
def test_balanced_slices_cover_everything_once(sizes, target):
    assert [size for part in balanced_slices(np.array(sizes), target) for size in sizes[part]] == sizes


def test_the_user_sets_the_threads_and_work_on_a_thread_starts_no_more(monkeypatch):
    monkeypatch.setenv("DETECT_EVAL_THREADS", "3")
    assert thread_count() == 3
    with using_threads(5):
        assert thread_count() == 5
        assert thread_map(lambda _: thread_count(), [0, 1]) == [1, 1]
