import contextlib
import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.bench.file_variants import TEXT_VARIANTS, mutate_content
from tests.bench.score_reader import read_scores
from tests.factories.files import encode_npy, encode_npz, write_file
from vadscore import VadscoreError, evaluate
from vadscore.bench.formats import limits, score_tables, text_input
from vadscore.bench.labels import Interval, Label, Labels, read_labels

HEADER = "video,start,end,score\n"
CLEAN = HEADER + "door,0,16,0.25\ndoor,16,32,0.75\ndoor,32,40,1\nyard,0,16,0.5\n"
ROWS = {"door": [(0, 16, 0.25), (16, 32, 0.75), (32, 40, 1)], "yard": [(0, 16, 0.5)]}
LABELS = Labels({"door": Label("door", (Interval(16, 40),)), "yard": Label("yard")})
WITH_LENGTHS = Labels(
    {"door": Label("door", (Interval(16, 40),), frame_count=40), "yard": Label("yard", frame_count=16)}
)


def list_rows(source):
    scores = source.scores
    table = list(zip(scores.start, scores.end, scores.score, strict=True))
    return {name.lower(): table[rows] for name, rows in scores.iterate_videos()}


def encode_parquet(**overrides):
    file = io.BytesIO()
    pq.write_table(pa.table(pyarrow.csv.read_csv(io.BytesIO(CLEAN.encode())).to_pydict() | overrides), file)
    return file.getvalue()


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_read_scores_csv_variant_equals_clean_file(tmp_path, variant):
    assert list_rows(read_scores(write_file(tmp_path, "s.csv", TEXT_VARIANTS[variant](CLEAN)))) == ROWS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("s.csv", HEADER + "door,32,40,1\nyard,0,16,.5\ndoor,0,16,2.5e-1\ndoor,1.6e+01,32,+0.75\n"),
        ("s.parquet", encode_parquet()),
        (
            "s.parquet",
            encode_parquet(video=pa.array(["door"] * 3 + ["yard"]).dictionary_encode(), end=[16.0, 32, 40, 16]),
        ),
    ],
    ids=["gzip", "any order and spelling", "parquet", "parquet from pandas"],
)
def test_read_scores_other_table_format_equals_csv(tmp_path, name, content):
    assert list_rows(read_scores(write_file(tmp_path, name, content))) == ROWS


def test_read_scores_csv_keeps_full_precision(tmp_path):
    score = np.random.default_rng(0).random(1000) ** 9
    text = HEADER + "".join(f"a,{row},{row + 1},{value!r}\n" for row, value in enumerate(score.tolist()))
    assert read_scores(write_file(tmp_path, "s.csv", text)).scores.score.tolist() == score.tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        (HEADER, "no rows"),
        (HEADER.strip(), "no rows"),
        (HEADER + ",,,\n", "no rows"),
        ("a,0,16,0.5\n", "found no header"),
        (CLEAN.replace("0.75", "NaN"), r"line 3 \(door\): expected a finite number, got nan"),
        (CLEAN.replace("0.75", "-inf"), r"line 3 \(door\): expected a finite number, got -inf"),
        (CLEAN.replace("0.75", ""), r"line 3 \(door\): '' is not a number"),
        (TEXT_VARIANTS["empty rows"](CLEAN.replace("0.75", "#N/A")), r"line 12 \(door\): '#N/A'"),
        (CLEAN.replace("0.75", '"1,234"'), r"line 3 \(door\): '1,234' is not a number like the others"),
        (CLEAN.replace("0.75", "0,75"), "line 3: 5 cells, where the header has 4"),
        (CLEAN.replace("16,32", "32,16"), r"line 3 \(door\): the row ends at 16, before it starts at 32"),
        (CLEAN.replace("16,32", "16,32.5"), r"line 3 \(door\): '32.5' is not a frame number"),
        (CLEAN.replace("16,32", "16,1.000"), "thousands separator"),
        (CLEAN.replace("16,32", "16," + "9" * 30), r"line 3 \(door\): end must be an integer from 0 to"),
        (CLEAN.replace("16,32", "12,32"), "door: rows overlap in frames 12 to 16"),
        (CLEAN + "yard,0,16,0.5\n", "yard: rows overlap in frames 0 to 16"),
        (CLEAN.replace("16,32", "20,32"), "door: no row covers frames 16 to 20, a gap"),
        (CLEAN.replace("yard,0", "yard,1"), "yard: no row covers frames 0 to 1.*count from 0"),
        (CLEAN.replace("yard", ""), "line 5: the video has no name"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("yard", "Tür").encode("cp1252"), "not UTF-8"),
    ],
)
def test_evaluate_invalid_table_names_line_or_video(tmp_path, content, message):
    with pytest.raises(VadscoreError, match=rf"s\.csv: .*{message}"):
        evaluate(write_file(tmp_path, "s.csv", content), LABELS)


def test_read_scores_json_without_lengths_assumes_end_with_note(tmp_path):
    write_file(tmp_path, "door.mp4.json", '{"16": 0.75, "0": 0.25, "32": 1}')
    write_file(tmp_path, "yard.json", '{"0": 0.5}')
    write_file(tmp_path, "._yard.json", b"\x00\x05")
    with_lengths = read_scores(tmp_path, WITH_LENGTHS)
    without_lengths = read_scores(tmp_path, LABELS)
    assert (list(list_rows(with_lengths).values()), with_lengths.notes) == (list(ROWS.values()), ())
    assert list_rows(without_lengths)["door.mp4"][-1] == (32, 48, 1) and "--lengths" in without_lengths.notes[0]


@pytest.mark.parametrize("labels", [LABELS, WITH_LENGTHS], ids=["by intervals", "by lengths"])
@pytest.mark.parametrize("stride", [1, 16])
def test_read_scores_arrays_infers_frame_or_unit_stride(tmp_path, labels, stride):
    write_file(tmp_path, "cam/door.npy", encode_npy(np.repeat([0.25, 0.75, 1], [16, 16, 8])[::stride, None]))
    write_file(tmp_path, "yard.npy", encode_npy(np.full(16 // stride, 0.5, np.float32)))
    source = read_scores(tmp_path, labels)
    assert source.scores.videos == ("cam/door", "yard")
    assert source.scores.start[1] == stride
    assert bool(source.notes) == (labels is LABELS)


def test_evaluate_one_interval_past_end_keeps_frame_stride(tmp_path):
    labels = {name: Label(name, (Interval(start, start + 9),)) for name, start in zip("abc", (5, 20, 60), strict=True)}
    for name in labels:
        write_file(tmp_path, f"{name}.npy", encode_npy(np.arange(40)))
    assert evaluate(tmp_path, Labels(labels)).frames == 120


def test_read_scores_uneven_json_or_padded_array_adds_note(tmp_path):
    uneven = read_scores(write_file(tmp_path, "door.json", '{"0": 1, "2": 0, "3": 1}'), WITH_LENGTHS)
    assert uneven.scores.end.tolist() == [2, 3, 40] and "unevenly" in uneven.notes[0]
    padded = read_scores(write_file(tmp_path, "door.npy", encode_npy(np.arange(48))), WITH_LENGTHS)
    assert padded.scores.score.tolist() == list(range(40)) and "dropped in door" in padded.notes[0]


def test_evaluate_stride_and_lengths_set_row_ends(tmp_path):
    write_file(tmp_path, "scores/door.npy", encode_npy([0.1, 0.9]))
    lengths = write_file(tmp_path, "lengths.csv", "Video;Frames\ndoor.mp4;45\n")
    result = evaluate(tmp_path / "scores", LABELS, stride=30, lengths=lengths, subset=True)
    assert result.rows.scores.end.tolist() == [30, 45]


def test_read_scores_concatenated_array_is_split_by_list(tmp_path):
    write_file(tmp_path, "all.npy", encode_npy([0.5, 0.25, 0.75, 1]))
    write_file(
        tmp_path, "test.list", "".join(f"x/{name}__{crop}.npy\n" for name in ("yard", "door") for crop in range(5))
    )
    assert (
        list_rows(read_scores(tmp_path, WITH_LENGTHS))
        == list_rows(read_scores(tmp_path / "all.npy", WITH_LENGTHS))
        == ROWS
    )
    with pytest.raises(VadscoreError, match="without the length of yard, door; --lengths"):
        read_scores(tmp_path, LABELS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("door.json", '{"0": NaN}', "door.json: the score at frame 0 is nan"),
        ("door.json", '{"0": "high"}', "door.json: the score at frame 0 is 'high'"),
        ("door.json", '{"0": 1, "0": 2}', "frame 0 has two scores"),
        ("door.json", '{"0": 1,}', "door.json: invalid JSON: .* line 1"),
        ("door.json", "{}", "expected start frames"),
        ("door.json", "[" * 100_000, "door.json"),
        ("door.json", '{"0": 1, "64": 2}', "starts at frame 64, but the video has 40"),
        ("door.npy", encode_npy([0.1, np.nan, 1]), "door: the score of frames 16 to 32 is nan"),
        ("door.npy", encode_npy(np.zeros((3, 2))), r"door.npy: .* shape \(3, 2\)"),
        ("door.npy", encode_npy(np.array([{}], object)), "door.npy: the file is a pickled array"),
        ("door.npy", encode_npy(np.zeros(9)), "door has 9 scores .* --stride"),
        ("door.npy", b"", "door.npy: not a .npy file"),
        ("door.txt", "", "has no .json, .npy or .npz files"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_evaluate_invalid_video_file_names_cause(tmp_path, name, content, message):
    write_file(tmp_path, name, content)
    with pytest.raises(VadscoreError, match=message):
        evaluate(tmp_path, WITH_LENGTHS, subset=True)


def test_read_scores_invalid_parquet_raises(tmp_path):
    with pytest.raises(VadscoreError, match="row 2: the score is missing"):
        read_scores(write_file(tmp_path, "s.parquet", encode_parquet(score=[1, None, 1, 1])))
    pq.write_table(pa.table({"video": ["a"]}), tmp_path / "s.parquet")
    with pytest.raises(VadscoreError, match="no column start, end, score"):
        read_scores(tmp_path / "s.parquet")


@pytest.mark.parametrize(
    ("name", "content"), [("s.csv", CLEAN), ("s.parquet", encode_parquet()), ("door.npy", encode_npy([1] * 4))]
)
def test_read_scores_too_many_rows_raises(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    with pytest.raises(VadscoreError, match=r"rows.*limit"):
        read_scores(write_file(tmp_path, name, content), LABELS)


def test_read_bytes_file_above_buffer_size_returns_all(tmp_path, monkeypatch):
    path = write_file(tmp_path, "s.csv.gz", gzip.compress(CLEAN.encode()))
    monkeypatch.setattr(text_input, "_CHUNK_BYTES", 8)
    monkeypatch.setattr(text_input, "_MAX_BUFFERED_BYTES", 20)
    assert text_input.read_bytes(path, 1000) == CLEAN.encode()


def test_read_scores_oversized_gzip_raises_at_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(score_tables, "MAX_BYTES", 1 << 20)
    with pytest.raises(VadscoreError, match="more than 1 MB"):
        read_scores(write_file(tmp_path, "s.csv.gz", gzip.compress(bytes(1 << 24)) * 50))


FUZZED = {
    "s.csv": [CLEAN, TEXT_VARIANTS["all of Excel"](CLEAN)],
    "s.csv.gz": [gzip.compress(CLEAN.encode(), mtime=0)],
    "s.parquet": [encode_parquet()],
    "door.json": ['{"0": 0.25, "16": 0.75, "32": 1}'],
    "door.npy": [encode_npy([0.25, 0.75, 1])],
    "all.npz": [encode_npz({"door": [0.25, 0.75, 1], "yard": [0.5]}, save) for save in (np.savez, np.savez_compressed)],
    "all.json": ['{"door": [0.25, 0.75, 1], "yard": [0.5]}', '{"door": {"0": 0.25, "16": 1}, "yard": {"0": 0}}'],
    "wide.csv": ["video,frame,a,note\ndoor,0,0.25,x\ndoor,16,1,y\nyard,0,0.5,z\n"],
}


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", FUZZED)
@settings(max_examples=150)
@given(data=st.data())
def test_evaluate_fuzzed_scores_raises_only_vadscore_errors(tmp_path_factory, name, data):
    path = write_file(tmp_path_factory.getbasetemp(), name, data.draw(mutate_content(*FUZZED[name])))
    with contextlib.suppress(VadscoreError):
        assert 0 <= evaluate(path, LABELS, subset=True).auroc <= 1


@pytest.mark.parametrize(
    ("raw", "converted", "table"),
    [("urf_ucf", "urf_ucf", "ucf"), ("urf_xd", "urf_xd", "xd"), ("xdviodet", "xdviodet_xd", "xd")],
)
def test_read_scores_published_raw_files_equal_converted_tables(shared, raw, converted, table):
    labels = read_labels(shared / "annotations" / f"{table}_test.csv")
    result = list_rows(read_scores(shared / "scores" / "raw_samples" / raw, labels))
    assert result.items() <= list_rows(read_scores(shared / "scores" / f"{converted}.csv.gz")).items()
