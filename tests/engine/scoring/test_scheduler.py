import subprocess
import sys
import threading

import pytest

from tests.factories.videos import write_clip
from vadscore.engine.scoring.batch_map import NO_MODEL, map_batches
from vadscore.engine.scoring.scheduler import Channel, Operation, Priority, Scheduler, WorkItem


class ManualScheduler(Scheduler):
    """Has no thread: the test takes and runs each batch."""

    def _start_thread(self):
        pass


def make_operation(batch_size, function=list, **options):
    return Operation(lambda payloads: lambda: function(payloads), lambda _: batch_size, **options)


def open_channel(scheduler, operation, priority, payloads, on_results=None, on_error=None):
    channel = Channel(operation, priority, on_results or (lambda items: None), on_error or pytest.fail)
    scheduler.open_channel(channel)
    scheduler.submit(channel, map(WorkItem, payloads))
    return channel


def take_payloads(scheduler):
    batch = scheduler.take_batch()
    return batch and "".join(item.payload for _, item in batch.entries)


def test_take_batch_several_priorities_serves_live_then_requests_then_files():
    scheduler = ManualScheduler()
    operation = make_operation(8)
    open_channel(scheduler, operation, Priority.FILE, "ff")
    open_channel(scheduler, operation, Priority.REQUEST, "rrr")
    open_channel(scheduler, operation, Priority.LIVE, "l")
    # Beside a live channel, the other batches have a quarter of the size.
    assert [take_payloads(scheduler) for _ in range(5)] == ["l", "rr", "r", "ff", None]


def test_take_batch_several_files_fills_round_robin_and_delays_only_a_partial_batch():
    now = 0.0
    scheduler = ManualScheduler(lambda: now)
    operation = make_operation(4)
    open_channel(scheduler, operation, Priority.FILE, "abc")
    open_channel(scheduler, operation, Priority.FILE, "xyz")
    assert [take_payloads(scheduler), take_payloads(scheduler)] == ["axby", None]
    now = 0.11
    assert take_payloads(scheduler) == "cz"


def test_wait_for_space_two_batches_queued_blocks_until_one_is_taken():
    scheduler = ManualScheduler()
    channel = open_channel(scheduler, make_operation(2), Priority.FILE, "abcd")
    waiter = threading.Thread(target=scheduler.wait_for_space, args=(channel,))
    waiter.start()
    waiter.join(0.05)
    assert waiter.is_alive()
    scheduler.take_batch()
    waiter.join(10)
    assert not waiter.is_alive()


def test_start_batch_error_fails_only_the_channels_of_that_batch():
    scheduler = ManualScheduler()
    errors = []
    results = []
    broken = open_channel(scheduler, make_operation(1, lambda _: 1 / 0), Priority.LIVE, "ab", on_error=errors.append)
    open_channel(scheduler, make_operation(1), Priority.LIVE, "x", results.extend)
    while batch := scheduler.take_batch():
        scheduler.start_batch(batch)()
    assert [type(error) for error in errors] == [ZeroDivisionError] and not scheduler.is_open(broken)
    assert [item.result for item in results] == ["x"]


def test_scheduler_asynchronous_operation_starts_the_next_batch_before_reading_back():
    calls = []
    finished = threading.Semaphore(0)

    def submit(payloads):
        calls.append(f"submit {payloads[0]}")
        return lambda: calls.append(f"read {payloads[0]}") or payloads

    scheduler = Scheduler()
    operation = Operation(submit, lambda _: 1, is_asynchronous=True)
    channel = open_channel(scheduler, operation, Priority.FILE, "abc", lambda _: finished.release())
    assert all(finished.acquire(timeout=10) for _ in range(3))
    scheduler.close_channel(channel)
    assert calls == ["submit a", "submit b", "read a", "submit c", "read b", "read c"]


def test_map_batches_alternating_keys_keeps_the_order_and_separates_the_keys():
    batches = []

    def double(values):
        batches.append(values)
        return [2 * value for value in values]

    results = map_batches(Scheduler(), double, range(50), lambda value: value % 3 or NO_MODEL, 4)
    assert list(results) == [(value, 2 * value if value % 3 else None) for value in range(50)]
    assert all(len({value % 3 for value in batch}) == 1 and len(batch) <= 4 for batch in batches)


def test_map_batches_closed_early_stops_the_source_and_all_threads():
    thread_names = {thread.name for thread in threading.enumerate()}
    source = iter(range(10_000))
    results = map_batches(Scheduler(), list, source, lambda _: None, 4)
    next(results)
    results.close()
    assert next(source) < 20 and {thread.name for thread in threading.enumerate()} <= {*thread_names, "scheduler"}


def test_map_batches_error_of_the_function_reaches_the_consumer():
    with pytest.raises(ZeroDivisionError):
        list(map_batches(Scheduler(), lambda values: [1 / value for value in values], range(-9, 99), lambda _: 0, 4))


def test_interpreter_exit_with_unfinished_iterators_and_an_open_stream_ends_cleanly(tiny_siglip, tmp_path):
    script = (
        # Exit handlers run in reverse order, so this one reports the decoding threads that vadscore's left running.
        "import atexit, sys, threading;"
        "atexit.register(lambda: [print(t, file=sys.stderr) for t in threading.enumerate() if t.name == 'decode']);"
        "import numpy, vadscore; scorer = vadscore.Scorer(sys.argv[1], skip_still=False);"
        "units = scorer.score(sys.argv[2]); next(units);"
        "stream = scorer.stream(30); stream.push(numpy.zeros((40, 8, 8, 3), 'uint8'))"
    )
    command = [sys.executable, "-c", script, tiny_siglip, write_clip(tmp_path / "a.mp4", 600)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
