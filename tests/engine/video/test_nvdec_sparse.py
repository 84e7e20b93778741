"""Sparse decoding on NVDEC against the CPU: with a fake library and, marked `gpu`, with the real one."""

from contextlib import closing

import numpy as np
import pytest

from tests.engine.video.cases import B_FRAMES, CASES
from tests.engine.video.test_nvdec import device, library, size  # noqa: F401
from tests.factories.nights import write_yard
from tests.factories.videos import write_clip
from vadscore import Scorer, open_run
from vadscore.engine.scoring import decoder_pool, pipeline
from vadscore.engine.video.decoders import NVDEC_IF_SUPPORTED, open_video
from vadscore.engine.video.gop_decoder import DeferredFrame
from vadscore.errors import InputError

# ruff: noqa: F811

TWO_SECOND_GOPS = B_FRAMES | {"g": "60"}


def create_plan(fps):
    return lambda first_index, seconds, is_last: (first_index + np.arange(len(seconds) - 1)) % 7 == 3


def compare_with_cpu(path, device, fast=False, decoder=NVDEC_IF_SUPPORTED):
    """Assert that both sparse decoders give the same frames, and return the NVDEC source's decoder name."""
    options = {"fast": fast, "create_plan": create_plan, "thread_count": 1}
    with (
        closing(open_video(path, "pyav", **options)) as expected,
        closing(open_video(path, decoder, device, **options)) as actual,
    ):
        for expected_frame, actual_frame in zip(expected.frames(), actual.frames(), strict=True):
            assert actual_frame.seconds == expected_frame.seconds
            if not isinstance(actual_frame, DeferredFrame) and not isinstance(expected_frame, DeferredFrame):
                np.testing.assert_array_equal(actual_frame.rgb(), expected_frame.rgb())
                np.testing.assert_array_equal(actual_frame.compute_luma(), expected_frame.compute_luma())
    for name in ("fps", "size", "truncated", "warning", "damage"):
        assert getattr(actual, name) == getattr(expected, name)
    return actual.decoder


@pytest.mark.parametrize("case", CASES)
def test_nvdec_sparse_every_file_type_matches_cpu(case, device, size, tmp_path):
    decoder = compare_with_cpu(CASES[case](tmp_path, size), device)
    if case in ("b-frames", "hevc", "full range", "bt709", "fragmented", "variable rate ts"):
        assert decoder == "nvdec"
    elif case in ("10-bit", "4:2:2", "interlaced", "vp9"):
        assert decoder == "pyav"


def test_nvdec_sparse_several_groups_with_rotation_match_cpu(device, size, tmp_path):
    path = write_clip(tmp_path / "a.mp4", 150, size, options=TWO_SECOND_GOPS, rotation=90, pixel_aspect="40/33")
    assert compare_with_cpu(path, device, decoder="nvdec") == "nvdec"


def test_nvdec_sparse_fast_matches_cpu(device, tmp_path):
    path = write_yard(tmp_path / "a.mp4", seconds=12, incidents=[(5, 7)])
    assert compare_with_cpu(path, device, fast=True) == "nvdec"


@pytest.mark.parametrize(
    ("fault", "value", "expected"),
    [
        ("failing_call", 1, "pyav"),
        ("failing_call", 90, "nvdec+pyav"),
        ("pixel_offset", 1, "pyav"),
        ("sorts_timestamps", True, "nvdec"),
    ],
)
def test_nvdec_sparse_faulty_library_changes_no_frame(fault, value, expected, library, tmp_path):
    setattr(library, fault, value)
    assert compare_with_cpu(write_clip(tmp_path / "a.mp4", 150, options=TWO_SECOND_GOPS), "cpu") == expected
    assert library.session_count == 0


def test_open_video_explicit_nvdec_with_plan_refuses_unsupported_file(library, tmp_path):
    with pytest.raises(InputError, match="NVDEC cannot decode it"):
        open_video(CASES["vp9"](tmp_path, (48, 64)), "nvdec", "cpu", create_plan=create_plan)


@pytest.mark.parametrize(("min_pixels", "expected_count"), [(48 * 64, 6), (48 * 64 + 1, 2)])
def test_create_decoders_large_frames_add_nvdec_sessions(
    min_pixels, expected_count, library, tiny_siglip, tmp_path, monkeypatch
):
    paths = [write_clip(tmp_path / "videos" / f"{index}.mp4", 48, seed=index) for index in range(7)]
    Scorer(tiny_siglip).score_into(tmp_path / "cpu", paths)
    decoders = []
    monkeypatch.setattr(decoder_pool, "has_nvdec", lambda device: True)
    monkeypatch.setattr(decoder_pool, "resolve_thread_count", lambda: 2)
    monkeypatch.setattr(decoder_pool, "_MIN_BYTES_PER_PROCESS", 1)
    monkeypatch.setattr(decoder_pool, "_MIN_NVDEC_PIXELS", min_pixels)
    monkeypatch.setattr(decoder_pool, "_open_process", decoder_pool._open_thread)

    def create_decoders(*arguments):
        decoders.extend(decoder_pool.create_decoders(*arguments))
        return decoders[::-1]  # The sessions start first, so that they get a job.

    monkeypatch.setattr(pipeline, "create_decoders", create_decoders)
    Scorer(tiny_siglip).score_into(tmp_path / "mixed", paths)
    run = open_run(tmp_path / "mixed")
    assert len(decoders) == expected_count
    assert any(video.decoder == "nvdec" for video in run.videos.values()) == (expected_count > 2)
    np.testing.assert_array_equal(run.scores().score, open_run(tmp_path / "cpu").scores().score)
