import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

from vadscore import VadscoreError, kernels


@given(
    st.lists(st.integers(0, 40) | st.sampled_from([1023, 1024, 1025, 2500]), min_size=1, max_size=6).filter(any),
    st.lists(st.floats(0.01, 30), min_size=1, max_size=3),
    st.integers(-1, 5),
)
def test_smooth_any_series_length_equals_scipy(lengths, sigmas, threads):
    rng = np.random.default_rng(lengths)
    videos = [rng.random(length) for length in lengths]
    actual = kernels.smooth(np.concatenate(videos), sigmas, offsets=np.cumsum([0, *lengths]), threads=threads)
    expected = [np.concatenate([gaussian_filter1d(video, sigma) for video in videos]) for sigma in sigmas]
    np.testing.assert_array_equal(actual, expected)


def test_smooth_sigma_zero_returns_input():
    assert kernels.smooth([3, 1, 2], 0).tolist() == [3, 1, 2]


@pytest.mark.parametrize(
    ("sigma", "offsets"), [(-1, None), (1001, None), (np.nan, None), (1, [0, 2]), (1, [1, 3]), (1, [0, 4, 3]), (1, [])]
)
def test_smooth_invalid_sigma_or_offsets_raises(sigma, offsets):
    with pytest.raises(VadscoreError, match=r"σ|sigma|offsets"):
        kernels.smooth([1, 2, 3], sigma, offsets=offsets)
