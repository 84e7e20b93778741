"""Live cameras under overload on a simulated clock: real samplers, and a model whose cost is its new frames."""

import weakref
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from tests.engine.scoring.test_scheduler import ManualScheduler
from vadscore.engine.scoring.policies import Policy
from vadscore.engine.scoring.sampling import Sampler
from vadscore.engine.scoring.scheduler import MAX_LIVE_QUEUE_LENGTH, Operation, Priority
from vadscore.engine.scoring.selection import Selection, Skipped, interpolate_answers
from vadscore.engine.scoring.unit_stream import UnitStream
from vadscore.engine.video.options import SAMPLINGS
from vadscore.engine.video.windows import Sampling
from vadscore.store.records import ScoredUnit

UNIT_S = 16 / 30
MAX_LAG_S = 5


def simulate_cameras(camera_count, get_cost, duration_s=400, batch_size=1, shape_count=1, overhead_s=0.0, stagger=0):
    """`get_cost(now)` is the time of one unit with one new frame, half of which is spent on the frame."""
    now = 0.0
    result = SimpleNamespace(scored=defaultdict(list), lags=[], new_frame_counts=[], batch_keys=[])
    output_counts = defaultdict(int)
    encoded = weakref.WeakSet()

    def record_outputs(camera, outputs):
        for output in outputs:
            span = output.span if isinstance(output, Skipped) else output
            assert span.unit == output_counts[camera]  # Every unit comes out once, in order.
            output_counts[camera] += 1
            if span is output:
                result.scored[camera].append(span.unit)

    scheduler = ManualScheduler(lambda: now)
    operation = Operation(
        lambda windows: lambda: [ScoredUnit(**vars(window.span), loglik={}) for window in windows], lambda _: batch_size
    )
    cameras = []
    for index in range(camera_count):
        sampler = Sampler(SimpleNamespace(sampling=Sampling(SAMPLINGS["grid"], (), 0), key=index % shape_count), 30)
        for _ in range(index * stagger):
            sampler.push(SimpleNamespace(seconds=0.0, rgb=list))
        selection = Selection(Policy(), interpolate_answers)
        on_outputs = partial(record_outputs, index)
        cameras.append(
            (sampler, UnitStream(scheduler, operation, selection, on_outputs, pytest.fail, Priority.LIVE, MAX_LAG_S))
        )
    frame_index = 0
    while now < duration_s:
        busy_s = 0.0
        if batch := scheduler.take_batch():
            for _, item in batch.entries:
                new_groups = {group for group in item.payload.groups if group not in encoded}
                encoded.update(new_groups)
                busy_s += get_cost(now) * (1 + len(new_groups)) / 2
                result.lags.append(now - item.queued_at)
                result.new_frame_counts.append(len(new_groups))
            result.batch_keys.append([item.batch_key for _, item in batch.entries])
            finish_batch = scheduler.start_batch(batch)
        end_time = now + (busy_s + overhead_s if batch else 1 / 30)
        while frame_index / 30 <= end_time:
            now = frame_index / 30
            frame_index += 1
            for sampler, stream in cameras:
                for window in sampler.push(SimpleNamespace(seconds=now, rgb=list)):
                    stream.submit(window)
        now = end_time
        assert scheduler.queue_length <= camera_count * MAX_LIVE_QUEUE_LENGTH
        if batch:
            finish_batch()
    return result


def test_live_streams_model_keeps_up_skips_nothing():
    result = simulate_cameras(4, lambda _: 0.7 * UNIT_S / 4)
    assert all(units == list(range(len(units))) and len(units) > 730 for units in result.scored.values())


@pytest.mark.parametrize(("load", "phase_count"), [(1.2, 3), (1.5, 2), (2, 1), (3, 1), (8, 0), (30, 0)])
def test_live_streams_overloaded_are_served_fairly_within_the_lag(load, phase_count):
    """`phase_count` of every five units fit in the model's time, with 5% to spare."""
    result = simulate_cameras(4, lambda _: load * UNIT_S / 4)
    counts = [len(units) for units in result.scored.values()]
    assert len(counts) == 4 and max(counts) - min(counts) <= 0.03 * max(counts) + 1
    assert max(result.lags) <= MAX_LAG_S
    if phase_count:
        assert np.mean(result.new_frame_counts) < 2.3  # Units chosen without regard to the grid would need up to 8.
        assert min(counts) > 0.9 * 740 * phase_count / 5


@pytest.mark.parametrize("model", [{}, {"batch_size": 64, "overhead_s": 0.3}], ids=["idles", "runs partial batches"])
def test_live_streams_after_a_stall_score_every_unit_again(model):
    stalls = iter([100])
    result = simulate_cameras(10, lambda now: next(stalls, 0.01) if now > 20 else 0.01, 220, stagger=8, **model)
    assert max(result.lags) <= MAX_LAG_S
    for units in result.scored.values():
        assert np.diff(units).max() > 150 and (np.diff(units[-100:]) == 1).all()


def test_live_streams_of_two_shapes_share_batches_by_shape_and_none_starves():
    result = simulate_cameras(6, lambda _: 3 * UNIT_S / 6, 100, batch_size=3, shape_count=2)
    assert all(len(set(keys)) == 1 and len(keys) <= 3 for keys in result.batch_keys)
    assert np.mean([len(keys) for keys in result.batch_keys]) > 2.5
    counts = [len(units) for units in result.scored.values()]
    assert len(counts) == 6 and max(counts) - min(counts) <= 3
