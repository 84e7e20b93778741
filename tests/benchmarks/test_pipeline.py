"""The pipeline around a model that costs almost nothing, beside bare decoding on the same cores.

The GIL's share is measured by py-spy, which must be on the PATH.
"""

import shutil
import subprocess
import sys
import time

import pytest

from tests.benchmarks.measurement import measure_command
from vadscore import Scorer, open_run

COPY_COUNT = 10
BARE_DECODING = """
import multiprocessing, pathlib, sys, av

def decode_file(path):
    with av.open(path) as container:
        container.streams.video[0].cctx.thread_count = 1
        for _ in container.decode(video=0):
            pass

with multiprocessing.get_context("fork").Pool() as pool:
    pool.map(decode_file, sorted(pathlib.Path(sys.argv[1]).iterdir()), chunksize=1)
"""


@pytest.fixture(scope="module")
def videos(shared, tiny_siglip, tmp_path_factory):
    """The shared 320×240 clips, several times over."""
    Scorer(tiny_siglip).load()  # The export and the first-run check are not timed.
    directory = tmp_path_factory.mktemp("videos")
    for index in range(COPY_COUNT):
        for path in shared.glob("clips/*x264.mp4"):
            shutil.copy(path, directory / f"{index}-{path.name}")
    return directory


def test_score_tiny_model_reaches_most_of_the_decoding_rate(videos, tiny_siglip, tmp_path):
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-c", BARE_DECODING, videos], check=True)
    decoding_s = time.perf_counter() - start_time
    scoring_s, _ = measure_command("score", videos, "--model", tiny_siglip, "--no-regions", "--out", tmp_path)
    unit_count = len(open_run(tmp_path).table())
    print(f"\n{unit_count} units: {unit_count / scoring_s:.0f} a second, bare decoding {unit_count / decoding_s:.0f}")
    assert decoding_s / scoring_s >= 0.8


def test_score_tiny_model_holds_the_gil_briefly_per_unit(videos, tiny_siglip, tmp_path):
    profiler = shutil.which("py-spy") or pytest.skip("needs py-spy")
    sample_rate = 500
    command = [
        sys.executable,
        "-m",
        "vadscore",
        "score",
        videos,
        "--model",
        tiny_siglip,
        "--no-regions",
        "--out",
        tmp_path / "run",
    ]
    options = ["--gil", "--nonblocking", "--rate", str(sample_rate), "--format", "raw", "--output", tmp_path / "stacks"]
    subprocess.run([profiler, "record", *options, "--", *command], capture_output=True)
    stacks = (tmp_path / "stacks").read_text().splitlines()
    sample_count = sum(int(line.rpartition(" ")[2]) for line in stacks if "_find_and_load" not in line)  # No imports.
    gil_ms = 1000 * sample_count / sample_rate / len(open_run(tmp_path / "run").table())
    print(f"\n{gil_ms:.3f} ms a unit under the scheduler's GIL")
    assert 0 < gil_ms <= 0.2
