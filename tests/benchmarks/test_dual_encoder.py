"""The default model on real weights, beside stock transformers."""

import subprocess
import sys
import time
from contextlib import closing
from itertools import islice

import pytest

from tests.benchmarks.measurement import measure_command
from tests.factories.videos import write_clip
from vadscore import Scorer
from vadscore.engine.video.decoders import open_video
from vadscore.models.checkpoint import SMALL_DUAL_ENCODER, SMALL_MODEL, find_checkpoint

PRINT_FIRST_SCORE_TIME = "import sys, time, vadscore; next(vadscore.Scorer().score(sys.argv[1])); print(time.time())"


def measure_rate(videos, run, model=SMALL_DUAL_ENCODER, **options):
    """Units a second from files to stored scores, with the model loaded."""
    scorer = Scorer(model, **options)
    scorer.load()
    start_time = time.perf_counter()
    return scorer.score_into(run, videos).units / (time.perf_counter() - start_time)


def measure_stock_rate(video, dtype, batch_size, frame_count=16):
    """Frames a second of transformers' processor and model. Decoding is not timed."""
    import torch
    import transformers

    directory = find_checkpoint(SMALL_DUAL_ENCODER).directory
    model = transformers.SiglipVisionModel.from_pretrained(directory, dtype=getattr(torch, dtype))
    processor = transformers.AutoImageProcessor.from_pretrained(directory)
    with closing(open_video(video)) as source:
        frames = [frame.rgb() for frame in islice(source.frames(), 8, 16 * frame_count, 16)]
    with torch.inference_mode():
        model(**processor(frames[:1], return_tensors="pt").to(model.dtype))
        start_time = time.perf_counter()
        for start in range(0, len(frames), batch_size):
            model(**processor(frames[start : start + batch_size], return_tensors="pt").to(model.dtype))
    return len(frames) / (time.perf_counter() - start_time)


def test_score_ordinary_scenes_beats_every_unit_and_stock(shared, tmp_path):
    videos = shared / "scenes" / "ordinary"
    every_unit = measure_rate(videos, tmp_path / "all", skip_still=False, regions=False)
    adaptive = measure_rate(videos, tmp_path / "adaptive", regions=False)
    with_regions = measure_rate(videos, tmp_path / "regions")
    stock = {
        "float32": max(measure_stock_rate(videos / "campus.mp4", "float32", batch_size) for batch_size in (1, 8)),
        "bfloat16": measure_stock_rate(videos / "campus.mp4", "bfloat16", 8, frame_count=8),
    }
    print(f"\nunits a second: every unit {every_unit:.1f}, adaptive {adaptive:.1f}, with regions {with_regions:.1f}")
    print(f"stock transformers: {stock}")
    assert adaptive >= 2 * every_unit and adaptive >= 4 * max(stock.values())
    assert with_regions >= every_unit >= max(2 * stock["float32"], stock["bfloat16"])


def test_score_every_unit_beats_the_small_generative_model(shared, tmp_path):
    video = shared / "clips" / "RoadAccidents017_x264.mp4"
    dual_encoder = measure_rate(video, tmp_path / "dual", skip_still=False, regions=False)
    generative = measure_rate(video, tmp_path / "generative", SMALL_MODEL)
    print(f"\nunits a second: {dual_encoder:.1f}, and {generative:.2f} by SmolVLM2-256M")
    assert dual_encoder >= 12 * generative


@pytest.mark.parametrize("size", [(234, 322), (1080, 1920)])
def test_score_warm_cache_gives_the_first_unit_within_two_seconds(tmp_path, size):
    Scorer().load()
    clip = write_clip(tmp_path / "clip.mp4", 150, size)
    start_time = time.time()
    latency_s = float(subprocess.check_output([sys.executable, "-c", PRINT_FIRST_SCORE_TIME, clip])) - start_time
    seconds, megabytes = measure_command("score", clip, "--out", tmp_path / "run")
    print(f"\n{size}: first score after {latency_s:.2f} s; the command takes {seconds:.2f} s and {megabytes:.0f} MB")
    assert latency_s <= 2 and megabytes <= 1500


def test_score_empty_cache_stays_within_the_memory_limit(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("VADSCORE_CACHE", str(tmp_path / "cache"))
    video = shared / "clips" / "RoadAccidents017_x264.mp4"
    seconds, megabytes = measure_command("score", video, "--out", tmp_path / "run")
    print(f"\nwith export, check and sentences: {seconds:.1f} s and {megabytes:.0f} MB")
    assert megabytes <= 1500
