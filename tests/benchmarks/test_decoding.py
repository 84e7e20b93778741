"""Decoding every frame and converting one in sixteen to RGB: pytest tests/benchmarks/test_decoding.py"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import av
import numpy as np
import pytest
import torch
from PIL import Image

from tests.factories.videos import write_clip
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.resize import resize

FRAME_COUNTS = {(240, 320): 2400, (1080, 1920): 192}
LOOP_FRAME_COUNT = 48


@pytest.fixture(scope="module", params=FRAME_COUNTS, ids=lambda size: f"{size[0]}p")
def clip(request, tmp_path_factory):
    """A pan over a textured scene, repeated to its length: H.264 with B-frames, at a camera's bit rate."""
    height, width = request.param
    directory = tmp_path_factory.mktemp("clips")
    coarse = np.random.default_rng(0).integers(0, 256, (height // 12, width // 12, 3), np.uint8)
    scene = resize(coarse, (height, width + LOOP_FRAME_COUNT), 3)
    images = [scene[:, shift : shift + width].copy() for shift in range(LOOP_FRAME_COUNT)]
    loop_path = write_clip(directory / "short.mp4", images, options={"crf": "23"})
    with av.open(directory / "long.mp4", "w") as output:
        for repetition in range(FRAME_COUNTS[request.param] // LOOP_FRAME_COUNT):
            with av.open(loop_path) as source:
                stream = (
                    output.streams.video[0] if repetition else output.add_stream_from_template(source.streams.video[0])
                )
                shift = repetition * source.streams.video[0].duration
                for packet in source.demux():
                    if packet.size:
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        output.mux(packet)
    return directory / "long.mp4", FRAME_COUNTS[request.param]


def decode_with_vadscore(path, decoder="pyav", device="cpu"):
    with closing(open_video(path, decoder, device)) as video_source:
        for index, frame in enumerate(video_source.frames()):
            if index % 16 == 8:
                torch.as_tensor(frame.rgb()).to(device)
    return index + 1


def decode_with_pyav_defaults(path):
    """The loop of PyAV's own documentation: its default threads, and every frame converted."""
    with av.open(path) as container:
        return sum(frame.to_ndarray(format="rgb24") is not None for frame in container.decode(video=0))


def decode_without_conversion(path):
    """Threaded decoding and nothing else."""
    with av.open(path) as container:
        container.streams.video[0].thread_type = "AUTO"
        return sum(1 for _ in container.decode(video=0))


def measure_frame_rate(benchmark, group, frame_count, decode):
    benchmark.group = group
    assert benchmark.pedantic(decode, rounds=3, warmup_rounds=1) == frame_count
    benchmark.extra_info["frames_per_second"] = round(frame_count / benchmark.stats["median"])


@pytest.mark.parametrize("decode", [decode_with_vadscore, decode_with_pyav_defaults, decode_without_conversion])
def test_decode_on_cpu_counts_all_frames(benchmark, clip, decode):
    path, frame_count = clip
    measure_frame_rate(benchmark, f"{frame_count} frames", frame_count, lambda: decode(path))


@pytest.mark.gpu
@pytest.mark.parametrize("video_count", [1, 4, 8])
@pytest.mark.parametrize("decoder", ["pyav", "nvdec", "auto"])
def test_decode_to_gpu_counts_all_frames(benchmark, clip, decoder, video_count):
    path, frame_count = clip

    def decode_videos():
        with ThreadPoolExecutor(video_count) as pool:
            count = sum(pool.map(lambda _: decode_with_vadscore(path, decoder, "cuda"), range(video_count)))
        torch.cuda.synchronize()
        return count

    measure_frame_rate(
        benchmark, f"{video_count} videos of {frame_count} frames", video_count * frame_count, decode_videos
    )


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_resize_1080p_speed(benchmark, device):
    pixels = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    source = pixels if device == "cpu" else torch.from_numpy(pixels).cuda()
    benchmark(lambda: (resize(source, (448, 448), Image.Resampling.BICUBIC), torch.cuda.synchronize()))
