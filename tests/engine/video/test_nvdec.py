"""Each comparison runs against a fake library on the CPU and, marked `gpu`, against the real library."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import av
import numpy as np
import pytest
import torch

from tests.engine.video.cases import B_FRAMES, CASES
from tests.factories.videos import list_packet_ranges, overwrite_bytes, write_clip, write_truncated
from tests.fakes import nvdec_library
from vadscore.engine.video import decoders, nvdec
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.frames import PyAVFrame
from vadscore.engine.video.yuv import nv12_to_rgb
from vadscore.errors import InputError, VadscoreError

REFUSED = {"starts between keyframes", "10-bit", "4:2:2", "interlaced", "raw mjpeg", "vp9", "mpeg-4", "mpeg-2", "wmv"}
FALLS_BACK = {"size change ts", "size change raw"}


@pytest.fixture
def library(monkeypatch):
    library = nvdec_library.Library()
    nvdec_library.patch_cuda_streams(monkeypatch)
    monkeypatch.setattr(nvdec, "load_library", lambda device: library)
    return library


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cpu":
        request.getfixturevalue("library")
    return request.param


@pytest.fixture
def size(device):
    return (48, 64) if device == "cpu" else (180, 240)  # NVDEC takes no HEVC under 144 pixels.


def compare_with_pyav(path, device):
    """Assert that NVDEC gives PyAV's frames, and return the source's decoder name."""
    with closing(open_video(path, "pyav")) as expected, closing(open_video(path, "nvdec", device)) as actual:
        pairs = list(zip(expected.frames(), actual.frames(), strict=True))
    for expected_frame, actual_frame in pairs:
        assert actual_frame.seconds == expected_frame.seconds
        if isinstance(actual_frame, nvdec.NvdecFrame):
            assert torch.equal(
                actual_frame.surface.planes.cpu(), nvdec_library.convert_to_nv12(expected_frame.av_frame)
            )
        pixels = actual_frame.rgb()
        assert pixels.device.type == device and np.array_equal(pixels.cpu().numpy(), expected_frame.rgb())
        assert np.array_equal(actual_frame.compute_luma(), expected_frame.compute_luma())
    for name in ("fps", "size", "expected_frames", "created", "truncated", "warning", "damage"):
        assert getattr(actual, name) == getattr(expected, name)
    return actual.decoder


@pytest.mark.parametrize("case", [case for case in CASES if case != "grey"])
def test_open_video_nvdec_matches_pyav_or_refuses(case, device, size, tmp_path):
    path = CASES[case](tmp_path, size)
    if case in REFUSED:
        with pytest.raises(InputError, match=r"NVDEC cannot decode it \(the (stream|edit list) .*--decoder auto"):
            open_video(path, "nvdec", device)
    else:
        assert compare_with_pyav(path, device) == ("nvdec+pyav" if case in FALLS_BACK else "nvdec")


def test_nvdec_rotation_and_pixel_aspect_match_pyav(device, size, tmp_path):
    path = write_clip(tmp_path / "a.mp4", 5, size, rotation=90, mirror=True, pixel_aspect="40/33")
    assert compare_with_pyav(path, device) == "nvdec"


@pytest.mark.parametrize("location", [1, 2])
def test_nvdec_chroma_location_matches_pyav(location, device, size, tmp_path):
    path = write_clip(tmp_path / "a.mp4", 3, size, options={"x264-params": f"chromaloc={location}"})
    assert compare_with_pyav(path, device) == "nvdec"


def test_nvdec_truncated_file_matches_pyav(device, size, tmp_path):
    assert compare_with_pyav(write_truncated(tmp_path / "a.mp4", size=size, options=B_FRAMES), device) == "nvdec"


def test_nvdec_damaged_packet_falls_back_to_pyav(device, size, tmp_path):
    path = write_clip(tmp_path / "a.mp4", 80, size, options=B_FRAMES)
    start, length = list_packet_ranges(path)[31]
    assert compare_with_pyav(overwrite_bytes(path, start, b"\xff" * length), device) == "nvdec+pyav"


def test_nvdec_concurrent_sessions_match_pyav(device, size, tmp_path):
    paths = [
        write_clip(tmp_path / f"{index}.mp4", 30, (size[0] + 16 * index, size[1]), seed=index) for index in range(4)
    ]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda path: compare_with_pyav(path, device), paths)) == ["nvdec"] * 4


@pytest.mark.gpu
def test_nvdec_real_clips_match_pyav(shared):
    for path in sorted((shared / "clips").glob("*.mp4")):
        assert compare_with_pyav(path, "cuda") == "nvdec"


@pytest.mark.parametrize("case", ["b-frames", "edit list", "trimmed end", "variable rate mp4"])
def test_nvdec_parser_that_sorts_timestamps_matches_pyav(case, library, tmp_path):
    library.sorts_timestamps = True
    assert compare_with_pyav(CASES[case](tmp_path, (48, 64)), "cpu") == "nvdec"


def test_nvdec_library_failure_loses_no_frame(library, tmp_path):
    path = write_clip(tmp_path / "a.mp4")
    library.failing_call = 20
    assert compare_with_pyav(path, "cpu") == "nvdec+pyav"
    library.failing_call = 1
    with pytest.raises(InputError, match="CUDA error 2: out of memory"):
        open_video(path, "nvdec", "cpu")
    assert library.session_count == 0


def test_nvdec_wrong_pixels_fail_at_first_frame(library, tmp_path):
    library.pixel_offset = 1
    with pytest.raises(InputError, match="differs from PyAV's"):
        open_video(write_clip(tmp_path / "a.mp4"), "nvdec", "cpu")
    assert library.session_count == 0


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("colorspace", [1, 2, 5, 6, 9])
def test_nv12_to_rgb_matches_pyav(colorspace, full_range, device):
    planes = np.random.default_rng(colorspace).integers(0, 256, (255, 250), np.uint8)
    av_frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
    av_frame.colorspace = colorspace
    av_frame.color_range = 2 if full_range else 1
    converted = nv12_to_rgb(nvdec_library.convert_to_nv12(av_frame).to(device), colorspace, full_range)
    np.testing.assert_array_equal(converted.cpu(), PyAVFrame(av_frame, 0).rgb())


def test_open_video_nvdec_unavailable_names_cause(monkeypatch, tmp_path):
    path = write_clip(tmp_path / "a.mp4", 2)

    def get_error_message(device):
        with pytest.raises(VadscoreError, match="--decoder pyav") as caught:
            open_video(path, "nvdec", device)
        assert not isinstance(caught.value, InputError)
        return str(caught.value)

    assert "NVIDIA GPU" in get_error_message("cpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", None)
    assert "pip install" in get_error_message("cuda")
    monkeypatch.delitem(sys.modules, "PyNvVideoCodec")
    (tmp_path / "PyNvVideoCodec.py").write_text("raise RuntimeError('libnvidia-encode.so.1 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    assert "libnvidia-encode.so.1" in get_error_message("cuda")
    monkeypatch.setattr(decoders, "has_nvdec", decoders.has_nvdec.__wrapped__)
    assert open_video(path, "auto", "cuda").decoder == "pyav"


def test_open_video_auto_follows_one_trial_and_length(library, monkeypatch, tmp_path):
    # NVDEC opens in 0.25 s and saves 1 ms a frame, so it wins from 250 frames.
    costs = {"nvdec": (0.25, 0.001), "pyav": (0.0, 0.002)}
    measured_decoders = []
    measure_cost = decoders._measure_cost

    def fake_cost(open_source, device):
        assert measure_cost(open_source, "cpu").frame_s > 0
        with closing(open_source()) as source:
            measured_decoders.append(source.decoder)
        return decoders._DecoderCost(*costs[source.decoder])

    monkeypatch.setattr(decoders, "_measure_cost", fake_cost)
    monkeypatch.setattr(decoders, "_trial_costs", {})
    monkeypatch.setattr(decoders, "has_nvdec", lambda device: True)
    monkeypatch.setattr(decoders, "_open_nvdec", lambda path, device: nvdec.NvdecSource(path, "cpu"))

    def select_decoder(frame_count, **settings):
        with closing(open_video(write_clip(tmp_path / "a.mp4", frame_count, **settings), "auto", "cuda")) as source:
            assert sum(1 for _ in source.frames()) == frame_count
        return source.decoder

    assert (select_decoder(20), measured_decoders) == ("pyav", [])
    assert [select_decoder(300), select_decoder(200), select_decoder(300, codec="mpeg4")] == ["nvdec", "pyav", "pyav"]
    assert measured_decoders == ["nvdec", "pyav"] and library.session_count == 0
