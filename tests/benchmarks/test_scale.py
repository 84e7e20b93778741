"""Each command and its Python call on a small and a large input: pytest tests/benchmarks/test_scale.py -s

Each runs in a fresh process, and a tiny model hides no other cost. No peer does these jobs, so the target is that time
grows no faster than the input.
"""

import shutil

import numpy as np
import pytest
from scipy import signal

from tests.benchmarks.measurement import measure_code, measure_command
from tests.factories.runs import write_run
from tests.factories.scenes import write_scenes, write_task
from tests.factories.videos import render_frame, write_clip
from tests.servers import write_looped_clip

FIT_OPTIONS = "--model model --min-mass 0"


def print_measurement(description, seconds, megabytes):
    print(f"\n{description}: {seconds:.2f} s, {megabytes:.0f} MB", end="", flush=True)
    return seconds, megabytes


def measure_command_and_code(directory, command, code, keep_output=False):
    """Measure `command` and `code`, and return the command's seconds. `out` is removed first, unless `keep_output`."""
    durations = []
    for name, measure in (
        (command, lambda: measure_command(*command.split(), cwd=directory)),
        (code, lambda: measure_code(code, directory)),
    ):
        if not keep_output:
            shutil.rmtree(directory / "out", ignore_errors=True)
        durations.append(print_measurement(f"{directory.name}: {name}", *measure())[0])
    return durations[0]


def assert_linear_time(directories, command, code, keep_output=False):
    """The second of `directories` has ten times the input of the first."""
    small, large = (measure_command_and_code(directory, command, code, keep_output) for directory in directories)
    assert large < 12 * small


@pytest.fixture(scope="module")
def create_directory(tiny_model, tmp_path_factory):
    """A function that creates a directory with a link to the model. The cache is warmed first."""

    def create_directory(name):
        directory = tmp_path_factory.mktemp("scale") / name
        directory.mkdir()
        (directory / "model").symlink_to(tiny_model)
        return directory

    warmup_directory = create_directory("first")
    for size in (48, 64), (240, 320), (1080, 1920):
        write_clip(warmup_directory / "clips" / f"{size[0]}.mp4", 2, size)
    measure_command("score", "clips", "--model", "model", "--out", "run", cwd=warmup_directory)
    measure_command(
        "images",
        "fit",
        write_scenes(warmup_directory / "good", 10, size=(320, 240)),
        *FIT_OPTIONS.split(),
        "--out",
        "out",
        cwd=warmup_directory,
    )
    return create_directory


def test_help_takes_at_most_300_ms():
    assert min(print_measurement("--help", *measure_command("--help"))[0] for _ in range(3)) <= 0.3


def test_score_long_file_has_constant_memory(create_directory):
    """The one-minute file is also scored through Python."""
    peaks = []
    for minutes in 1, 60:
        directory = create_directory(f"{minutes} min of 1080p")
        write_looped_clip(directory / "a.mp4", 60 * minutes, size=(1080, 1920), loop_frame_count=60)
        print(f"\n{(directory / 'a.mp4').stat().st_size * 8e-6 / 60 / minutes:.1f} Mbit/s", end="")
        if minutes == 1:
            print_measurement("Scorer.score", *measure_code("list(vadscore.Scorer('model').score('a.mp4'))", directory))
        peaks.append(
            print_measurement(
                directory.name, *measure_command("score", "a.mp4", "--model", "model", "--out", "run", cwd=directory)
            )[1]
        )
        measure_command_and_code(directory, "report run --out out", "vadscore.write_report('run', 'out')")
    assert peaks[1] < 1.1 * peaks[0]


def test_score_many_clips_takes_linear_time(create_directory, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", 48).read_bytes()
    directories = []
    for count in 500, 5000:
        directories.append(directory := create_directory(f"{count} clips"))
        (directory / "clips").mkdir()
        for index in range(count):
            (directory / "clips" / f"{index}.mp4").write_bytes(clip)
    job = "score clips --model model --out out", "vadscore.Scorer('model').score_into('out', 'clips')"
    assert_linear_time(directories, *job)
    assert_linear_time(directories, *job, keep_output=True)


@pytest.fixture(scope="module")
def runs(create_directory):
    """800 and 8,000 videos of 125 units, so a million units in the second. All have the same source file."""
    directories = []
    for count in 800, 8000:
        directories.append(directory := create_directory(f"{count} videos"))
        logit = signal.lfilter([0.44], [1, -0.9], np.random.default_rng(0).normal(size=(count, 125)))
        videos = {f"v{index}": 1 / (1 + np.exp(3 - row)) for index, row in enumerate(logit)}
        source = write_clip(directory / "a.mp4", [render_frame(0, (240, 320))] * 67, fps=1, options={"g": "30"})
        write_run(directory / "run", videos, sources=dict.fromkeys(videos, source))
        (directory / "labels.csv").write_text("video,start,end\n" + "".join(f"{name},100,900\n" for name in videos))
    return directories


RUN_JOBS = {
    "table": ("table run", "vadscore.open_run('run').table()"),
    "eval": ("eval run --labels labels.csv --bootstrap 1000", "vadscore.evaluate('run', 'labels.csv', bootstrap=1000)"),
    "compare": (
        "eval run --labels labels.csv --against-readout gen",
        "vadscore.compare('run', 'run', 'labels.csv', against_readout='gen')",
    ),
    "events": ("events run", "vadscore.find_events('run')"),
    "report": ("report run --out out", "vadscore.write_report('run', 'out')"),
    "study": (
        "study run --labels labels.csv --out out",
        "vadscore.write_study(vadscore.study('run', 'labels.csv'), 'out')",
    ),
}


@pytest.mark.parametrize("job", RUN_JOBS)
def test_run_commands_take_linear_time(runs, job):
    assert_linear_time(runs, *RUN_JOBS[job])


def test_image_commands_take_linear_time(create_directory):
    directories = []
    for count in 200, 2000:
        directories.append(directory := create_directory(f"{count} images"))
        write_scenes(directory / "good", count, size=(320, 240))
        write_task(
            directory, train_count=50, good_count=count * 7 // 10 - 50, count_per_fault=count // 10, size=(320, 240)
        )
    fit = "vadscore.ImageDetector.fit('good', model='model', min_mass=0).save('out')"
    assert_linear_time(directories, f"images fit good {FIT_OPTIONS} --out out", fit)
    assert_linear_time(
        directories, "images score out good", "list(vadscore.ImageDetector.open('out').score('good'))", True
    )
    assert_linear_time(
        directories,
        f"images eval Sticks {FIT_OPTIONS}",
        "vadscore.evaluate_images('Sticks', model='model', min_mass=0)",
    )


def test_kernels_take_linear_time(tmp_path):
    setup_code = "import numpy as np; from vadscore import kernels; s = np.random.rand({}); y = s ** 9 > s[::-1]"
    calls = "metrics(y, s)", "bootstrap(y, s, groups=np.arange(len(s)) // 1000)", "smooth(s, 8)"
    for call in calls:
        small, large = (
            print_measurement(f"{size:,}: {call}", *measure_code(f"{setup_code.format(size)}; kernels.{call}"))
            for size in (10**6, 10**7)
        )
        assert large[0] < 12 * small[0]
