import numpy as np
import pytest
import torch
from PIL import Image

from vadscore.engine.video.resize import resize

SHAPES = [((240, 320), (512, 512)), ((270, 480), (90, 160)), ((48, 64), (48, 31)), ((1, 1), (5, 4)), ((450, 4), (9, 7))]


def generate_noise(shape, seed=0):
    # Black and white noise drives the filters' overshoot into both clamps.
    rng = np.random.default_rng(seed)
    return (rng.integers(-200, 456, (*shape, 3))).clip(0, 255).astype(np.uint8)


def resize_with_pillow(pixels, size, resample):
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], resample))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("resample", range(6))
def test_resize_tensor_equals_pillow(resample, device):
    random_shapes = np.random.default_rng(resample).integers(1, 90, (40, 2, 2)).tolist()
    for shape, size in SHAPES + random_shapes:
        pixels = generate_noise(shape)
        resized = resize(torch.from_numpy(pixels).to(device), tuple(size), resample)
        assert resized.dtype == torch.uint8 and resized.device.type == device
        np.testing.assert_array_equal(
            resized.cpu(), resize_with_pillow(pixels, size, resample), err_msg=f"{shape} to {size}"
        )


def test_resize_array_takes_height_then_width():
    pixels = generate_noise((48, 64))
    resized = resize(pixels, (20, 30), 1)
    assert resized.shape == (20, 30, 3) and resized.flags.writeable
    np.testing.assert_array_equal(resized, resize_with_pillow(pixels, (20, 30), 1))


def test_resize_tensor_never_synchronizes_with_host():
    # A meta tensor has no values, so anything that would wait for the device raises.
    assert resize(torch.empty(1080, 1920, 3, dtype=torch.uint8, device="meta"), (360, 640), 3).shape == (360, 640, 3)


def test_resize_large_tensor_has_bounded_memory():
    frame = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        actual = resize(torch.from_numpy(frame), (256, 256), 1)
    assert np.array_equal(actual, resize(frame, (256, 256), 1))
    assert 1 << 20 < max(event.self_cpu_memory_usage for event in profile.events()) <= 32 << 20
