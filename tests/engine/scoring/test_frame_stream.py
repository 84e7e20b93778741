"""Frames and encoded videos that a program holds in memory."""

import io
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import torch
from PIL import Image

from tests.factories.videos import render_frame, write_clip
from vadscore import ConflictError, InputError, Scorer, UsageError, open_run

FRAMES = np.array([render_frame(index) for index in range(56)])


@pytest.fixture(scope="module")
def scorer(tiny_siglip):
    return Scorer(tiny_siglip, skip_still=False)


def summarize_units(units):
    return [(unit.start, unit.end, round(unit.start_s, 6), round(unit.end_s, 6), unit.score()) for unit in units]


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


@pytest.mark.parametrize("fps", [5, 12.5, 15, 25, 30, 60])
def test_score_generator_returns_each_unit_with_its_last_frame_and_equals_an_array(tiny_siglip, scorer, fps):
    pulled = []
    frames = (pulled.append(index) or frame for index, frame in enumerate(FRAMES))
    unit_ends = [(unit.end, len(pulled)) for unit in Scorer(tiny_siglip).score(frames, fps=fps)]
    # At these two rates, a unit's last ticks show the frame that begins the next unit.
    max_delay = int(fps in (5, 12.5))
    assert unit_ends[-1][0] == len(FRAMES) and max(pulled_count - end for end, pulled_count in unit_ends) == max_delay
    assert summarize_units(scorer.score(iter(FRAMES), fps=fps)) == summarize_units(scorer.score(FRAMES, fps=fps))


@pytest.mark.parametrize(
    "convert",
    [
        lambda frames: frames.transpose(0, 3, 1, 2),
        lambda frames: torch.from_numpy(frames),
        lambda frames: torch.from_numpy(frames).permute(0, 3, 1, 2),
        lambda frames: map(Image.fromarray, frames),
        lambda frames: [av.VideoFrame.from_ndarray(frame) for frame in frames],
        lambda frames: map(encode_png, frames),
        lambda frames: (io.BytesIO(encode_png(frame)) for frame in frames),
        lambda frames: iter(np.split(frames, 4)),
    ],
    ids=["NCHW", "NHWC tensor", "NCHW tensor", "Pillow", "PyAV", "bytes", "file objects", "batches"],
)
def test_score_any_frame_type_gives_the_same_units(scorer, convert):
    assert summarize_units(scorer.score(convert(FRAMES), fps=30)) == summarize_units(scorer.score(FRAMES, fps=30))


def test_score_encoded_video_or_timestamped_frames_equal_the_file(scorer, tmp_path):
    path = write_clip(tmp_path / "a.mp4", 56)
    expected = summarize_units(scorer.score(path))
    with path.open("rb") as file, av.open(path) as container:
        for video in path.read_bytes(), file, container.decode(video=0):
            assert summarize_units(scorer.score(video)) == expected


def test_score_one_image_gives_one_unit(scorer):
    scores = [[unit.score() for unit in scorer.score(image)] for image in (FRAMES[0], encode_png(FRAMES[0]))]
    assert len(scores[0]) == 1 and scores[0] == scores[1]


def test_score_bytes_that_are_no_video_raise_without_a_temporary_path(scorer):
    with pytest.raises(InputError, match=r"^video: "):
        list(scorer.score(b"no video"))


def test_stream_several_threads_share_batches_and_keep_their_own_order(scorer, monkeypatch):
    videos = [np.tile(FRAMES[offset:], (4, 1, 1, 1)) for offset in range(4)]
    expected = [summarize_units(scorer.score(video, fps=30)) for video in videos]
    batch_sizes = []
    submit = scorer.model.submit_windows
    monkeypatch.setattr(
        scorer.model, "submit_windows", lambda windows, size: batch_sizes.append(len(windows)) or submit(windows, size)
    )

    def score_video(video):
        with scorer.stream(30) as stream:
            stream.push(video)
        return summarize_units(stream)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(score_video, videos)) == expected
    assert max(batch_sizes) > 1


def test_stream_reused_buffer_and_irregular_timestamps_give_units_on_that_clock(scorer):
    buffer = np.empty_like(FRAMES[0])
    timestamps = 1000 + np.cumsum(np.random.default_rng(0).uniform(0.02, 0.2, len(FRAMES)))
    with scorer.stream() as stream, scorer.stream() as reference, ThreadPoolExecutor(1) as pool:
        reader = pool.submit(list, stream)
        for frame, timestamp in zip(FRAMES, timestamps, strict=True):
            buffer[:] = frame
            stream.push(buffer, timestamp)
            reference.push(frame, timestamp)
        stream.close()
    units = reader.result()
    assert summarize_units(units) == summarize_units(reference)
    assert [unit.start_s for unit in units] == [timestamps[unit.start] - timestamps[0] for unit in units]


def test_stream_wrong_calls_raise_and_leave_it_usable(scorer):
    with scorer.stream() as stream:
        with pytest.raises(UsageError, match="needs a timestamp"):
            stream.push(FRAMES[0])
        stream.push(FRAMES[0], 5.0)
        for timestamp in 4.0, float("nan"):
            with pytest.raises(UsageError, match="timestamp must be"):
                stream.push(FRAMES[1], timestamp)
        with pytest.raises(UsageError, match=r"RGB bytes .* got float64"):
            stream.push(FRAMES[1] / 255, 6.0)
    with pytest.raises(ConflictError, match="closed"):
        stream.push(FRAMES[1], 6.0)
    assert [unit.end for unit in stream] == [1]


def test_score_into_frames_and_bytes_are_stored_under_new_names(scorer, tmp_path):
    run = tmp_path / "run"
    assert scorer.score_into(run, FRAMES, fps=30).videos == ("frames-1",)
    assert scorer.score_into(run, iter(FRAMES), fps=30).videos == ("frames-2",)
    assert scorer.score_into(run, write_clip(tmp_path / "a.mp4", 56).read_bytes(), name="upload").units == 4
    with pytest.raises(ConflictError, match="upload"):
        scorer.score_into(run, FRAMES, fps=30, name="upload")
    assert scorer.score_into(run, tmp_path.glob("*.mp4")).videos == ("a",)
    rows = open_run(run).table().to_pandas()
    expected = [unit.score() for unit in scorer.score(FRAMES, fps=30)]
    assert all(rows[rows.video == name].score.tolist() == pytest.approx(expected) for name in ("frames-1", "frames-2"))
