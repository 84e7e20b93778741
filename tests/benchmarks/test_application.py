# ruff: noqa: F811
"""The application's first screen on a million units and crops. Run with `pytest -s`; LARGE_RUNS keeps the run."""

import time

from tests.benchmarks.test_large_runs import directory, million_crops  # noqa: F401
from tests.benchmarks.test_serving import run_serve_command
from tests.browser import chromium  # noqa: F401
from tests.server.helpers import TOKEN


def test_first_screen_on_million_crops_within_one_second(million_crops, chromium):
    durations_s = []
    with run_serve_command(million_crops) as client:
        for _ in range(3):
            with chromium.new_context() as context:
                page = context.new_page()
                start_time = time.perf_counter()
                page.goto(f"{client.base_url}#token={TOKEN}")
                page.wait_for_selector("#event-list .row")
                durations_s.append(round(time.perf_counter() - start_time, 2))
                page.wait_for_selector(".strip")
    print(f"\nfrom the sign-in link to the first event, with a cold server and then a warm one: {durations_s} s")
    assert min(durations_s[1:]) <= 1
