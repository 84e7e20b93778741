"""Input above a documented limit is rejected quickly, in a process with memory and CPU limits."""

import gzip
import io
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.factories.scenes import build_png_header, write_scenes
from tests.factories.videos import write_clip
from vadscore import ImageDetector, Scorer

MAX_RESIDENT_MEGABYTES = 600
MAX_CPU_S = 30

# A child inherits its parent's peak RSS, so the command is started by a small intermediate process.
LIMITED_RUNNER = f"""
import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_CPU, ({MAX_CPU_S}, {MAX_CPU_S}))
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
status = subprocess.run([sys.executable, "-m", "vadscore", *sys.argv[1:]], stdout=subprocess.DEVNULL).returncode
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)
"""


def make_questions(count, answers=2):
    scale = [f"a{number}" for number in range(answers)]
    return "".join(f'[[question]]\nname = "{name}"\ntext = "?"\nscale = {scale}\n' for name in range(count)).encode()


def make_parquet(millions):
    zeros = np.zeros(10**6, np.int8)
    file = io.BytesIO()
    table = pa.table(dict.fromkeys(("video", "start", "end", "score"), zeros))
    with pq.ParquetWriter(file, table.schema) as writer:
        for _ in range(millions):
            writer.write_table(table)
    return file.getvalue()


def make_npy_header(values):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (values,)})
    return file.getvalue()


def make_npz_bomb():
    """Return 200 MB of zeros, compressed to 1 MB, with a correct header."""
    with (
        zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("a.npy", "w") as member,
    ):
        member.write(make_npy_header(25 * 10**6))
        for _ in range(25):
            member.write(bytes(8 * 10**6))
    return file.getvalue()


HEADER = gzip.compress(b"video,start,end,score\n")
SCORE = "score clip.mp4 --out run --model MODEL"
EVAL = "--labels labels.csv"
LIMITS = {
    "frame size": (
        "score big.y4m --out run --model MODEL",
        lambda: b"YUV4MPEG2 W16000 H16000 F30:1 C420\nFRAME\n" + bytes(1000),
        "above the limit of 37,748,736 pixels",
    ),
    "questions": (f"{SCORE} --questions big.toml", lambda: make_questions(257), "takes 256 at most"),
    "answers": (f"{SCORE} --questions big.toml", lambda: make_questions(1, 1025), "2 to 1024 answers"),
    "question file": (f"{SCORE} --questions big.toml", lambda: make_questions(256, 2000), "4 MB at most"),
    "resamples": (f"eval big.csv {EVAL} --bootstrap 1000000000", bytes, "from 1 to 1,000,000"),
    "CSV rows": (
        f"eval big.csv.gz {EVAL}",
        lambda: HEADER + gzip.compress(b"a,0,16,0.5\n" * 10**6) * 150,
        "more than 20,000,000 rows",
    ),
    "CSV bytes": (f"eval big.csv.gz {EVAL}", lambda: HEADER + gzip.compress(b"a" * 10**7) * 1000, "2,000 MB"),
    "Parquet rows": (f"eval big.parquet {EVAL}", lambda: make_parquet(21), "the limit is 20,000,000"),
    "array header": (f"eval big.npy {EVAL}", lambda: make_npy_header(10**11), "not a .npy file of numbers"),
    "zip bomb": (f"eval big.npz {EVAL}", make_npz_bomb, "the limit is 20,000,000"),
    "label bytes": ("eval clip.mp4 --labels big.csv.gz", lambda: gzip.compress(b"a" * 10**7) * 1000, "64 MB"),
    "image size": ("images score detector big.png", lambda: build_png_header(100_000), "128 megapixels"),
}


@pytest.fixture(scope="module")
def directory(tiny_model, tmp_path_factory):
    """Prepare the inputs, and fill the cache with the model's export and prompts."""
    directory = tmp_path_factory.mktemp("limits")
    (directory / "labels.csv").write_text("video,start,end\na,0,8\n")
    Scorer(tiny_model).score_into(directory / "first", write_clip(directory / "clip.mp4"))
    ImageDetector.fit(write_scenes(directory / "good", 10), model=tiny_model, min_mass=0).save(directory / "detector")
    return directory


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize("limit", LIMITS)
def test_cli_input_above_limit_is_rejected_within_resource_limits(limit, directory, tiny_model):
    command, content, cause = LIMITS[limit]
    words = [str(tiny_model) if word == "MODEL" else word for word in command.split()]
    (directory / next(word for word in words if word.startswith("big."))).write_bytes(content())
    result = subprocess.run(
        [sys.executable, "-c", LIMITED_RUNNER, *words], cwd=directory, capture_output=True, text=True
    )
    status, megabytes = map(int, result.stdout.split())
    assert cause in result.stderr and "Traceback" not in result.stderr
    assert status in (1, 2) and megabytes < MAX_RESIDENT_MEGABYTES
