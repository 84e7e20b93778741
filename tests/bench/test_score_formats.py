"""Scores as published detectors save them, and as a training loop holds them."""

import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.bench.file_variants import TEXT_VARIANTS
from tests.bench.score_reader import read_scores
from tests.factories.files import build_mask, encode_npy, write_file, write_files
from tests.factories.runs import YES_NO, make_metadata, make_rows, make_yes_no_loglik
from vadscore import VadscoreError, compare, evaluate, evaluate_many
from vadscore.bench.labels import read_labels
from vadscore.store.records import Video
from vadscore.store.writer import RunWriter

RNG = np.random.default_rng(0)
INTERVALS = {"door": [(70, 150)], "yard": [], "roof": [(5, 30), (200, 330)]}
LENGTHS = {"door": 200, "yard": 96, "roof": 333}
MASKS = {name: build_mask(LENGTHS[name], *intervals) for name, intervals in INTERVALS.items()}
FRAMES = {name: (y + RNG.normal(size=len(y))).round(1) for name, y in MASKS.items()}
UNITS = {name: array[::16] for name, array in FRAMES.items()}
LENGTHS_CSV = "video,frames\n" + "".join(f"{name},{frames}\n" for name, frames in LENGTHS.items())
LIST = "".join(f"/features/{name}_i3d.npy\n" for name in LENGTHS)


def concatenate_videos(arrays):
    return np.concatenate(list(arrays.values()))


def compute_expected(scores, masks=MASKS):
    y = concatenate_videos(masks)
    score = concatenate_videos(scores)
    return approx((len(y), roc_auc_score(y, score), average_precision_score(y, score)), abs=1e-12)


def get_metrics(result):
    return result.frames, result.auroc, result.ap


def expand_units(units, lengths=LENGTHS):
    return {name: np.repeat(array, 16)[: lengths[name]] for name, array in units.items()}


def map_videos(arrays, transform):
    return {name: transform(array) for name, array in arrays.items()}


@pytest.mark.parametrize("name", ["all.npz", "all.json"])
def test_evaluate_one_file_for_all_videos_equals_scikit_learn(tmp_path, name):
    assert get_metrics(evaluate(write_file(tmp_path, name, FRAMES), MASKS)) == compute_expected(FRAMES)
    assert get_metrics(evaluate(write_file(tmp_path, name, UNITS), MASKS)) == compute_expected(expand_units(UNITS))


def test_evaluate_json_by_start_frame_or_numbered_videos_equals_scikit_learn(tmp_path):
    by_frame = map_videos(UNITS, lambda units: {str(16 * index): score for index, score in enumerate(units)})
    assert get_metrics(evaluate(write_file(tmp_path, "all.json", by_frame), MASKS)) == compute_expected(
        expand_units(UNITS)
    )
    assert evaluate(write_file(tmp_path, "all.json", {"01": [0, 1], "02": [0]}), {"01": [0, 1], "02": [0]}).auroc == 1


@pytest.mark.parametrize("suffix", [".json", "_i3d.npy", "__5.npy", "_rgb__0.npy", ".mp4.npy"])
def test_evaluate_feature_file_names_match_videos(tmp_path, suffix):
    assert get_metrics(evaluate(write_files(tmp_path, FRAMES, suffix), MASKS)) == compute_expected(FRAMES)


def test_evaluate_crops_are_averaged_and_other_duplicates_raise(tmp_path):
    write_files(write_files(tmp_path, FRAMES, "__0.npy"), MASKS, "__1.npy")
    result = evaluate(tmp_path, MASKS)
    assert get_metrics(result) == compute_expected({name: FRAMES[name] + y for name, y in MASKS.items()})
    assert "crops are averaged" in result.notes[0]
    with pytest.raises(VadscoreError, match="door_rgb, door_flow all name the video door"):
        evaluate({"door_rgb": [0, 1], "door_flow": [1, 0]}, {"door": [0, 1]})


def test_evaluate_unrelated_file_raises_unless_subset(tmp_path):
    write_file(write_files(tmp_path, FRAMES), "summary.json", {"door": {"peak": [16, 32]}})
    write_file(tmp_path, "metrics.json", {"auc": 0.9})
    with pytest.raises(VadscoreError, match=r"metrics\.json: .*--subset"):
        evaluate(tmp_path, MASKS)
    result = evaluate(tmp_path, MASKS, subset=True)
    assert get_metrics(result) == compute_expected(FRAMES) and "metrics.json, summary.json" in result.notes[0]


@pytest.mark.parametrize("count", [32, 200])
def test_evaluate_segments_spreads_scores_over_video(tmp_path, count):
    segments = map_videos(FRAMES, lambda _: RNG.random((count, 1)))
    frames = {name: segments[name][np.arange(length) * count // length, 0] for name, length in LENGTHS.items()}
    assert get_metrics(evaluate(segments, MASKS, segments=True)) == compute_expected(frames)
    write_file(tmp_path, "test.list", LIST)
    assert get_metrics(
        evaluate(write_file(tmp_path, "all.npy", concatenate_videos(segments)), MASKS, segments=True)
    ) == compute_expected(frames)
    with pytest.raises(VadscoreError, match=r"does not fit .* --segments"):
        evaluate(segments, MASKS)
    with pytest.raises(VadscoreError, match="--segments needs the length of door, yard, roof; --lengths"):
        evaluate(segments, INTERVALS, segments=True)


def test_evaluate_equal_score_counts_raises_without_stride():
    segments = map_videos(FRAMES, lambda frames: frames[:32])
    with pytest.raises(VadscoreError, match=r"every video has 32 scores.*--segments; --lengths.*--stride"):
        evaluate(segments, INTERVALS)
    assert evaluate(segments, INTERVALS, stride=16).frames == 3 * 512
    assert evaluate(segments, INTERVALS, level="video").videos == 3


@pytest.mark.parametrize(("head", "tail"), [(4, 0), (8, 7), (0, 1)])
def test_evaluate_offset_excludes_unscored_frames(tmp_path, head, tail):
    scores, masks = (map_videos(arrays, lambda frames: frames[head : len(frames) - tail]) for arrays in (FRAMES, MASKS))
    write_file(tmp_path, "test.list", LIST)
    by_frame = map_videos(scores, lambda frames: dict(enumerate(frames, head)))
    for scores_input in scores, by_frame, write_file(tmp_path, "all.npy", concatenate_videos(scores)):
        result = evaluate(scores_input, MASKS, offset=head)
        assert get_metrics(result) == compute_expected(scores, masks) and result.notes
        assert result.map == evaluate(scores, masks).map
        with pytest.raises(VadscoreError, match="--offset"):
            evaluate(scores_input, MASKS)
    with pytest.raises(VadscoreError, match="does not fit 200 frames"):
        evaluate(scores, MASKS, offset=head + tail + 1)


def test_evaluate_missing_last_unit_extends_previous_unit():
    short = map_videos(UNITS, lambda units: units[:-1])
    stretched = map_videos(short, lambda units: np.append(units, units[-1]))
    assert get_metrics(evaluate(short, MASKS)) == compute_expected(expand_units(stretched))


TRUNCATED_LENGTHS = map_videos(LENGTHS, lambda frames: (frames - 1) // 16 * 16)
TRUNCATED_MASKS = {name: y[: TRUNCATED_LENGTHS[name]] for name, y in MASKS.items()}
TRUNCATED_UNITS = {name: units[: TRUNCATED_LENGTHS[name] // 16] for name, units in UNITS.items()}


def test_evaluate_concatenated_labels_are_split_by_video(tmp_path):
    gt = write_file(tmp_path, "list/gt.npy", concatenate_videos(TRUNCATED_MASKS))
    lengths = write_file(tmp_path, "lengths.csv", LENGTHS_CSV)
    directory = write_files(tmp_path / "videos", TRUNCATED_UNITS)
    concatenated = write_file(tmp_path, "pred.npy", concatenate_videos(TRUNCATED_UNITS))
    expected = evaluate(TRUNCATED_UNITS, TRUNCATED_MASKS, bootstrap=9)
    assert get_metrics(expected) == compute_expected(expand_units(TRUNCATED_UNITS, TRUNCATED_LENGTHS), TRUNCATED_MASKS)

    def matches_expected(scores, **options):
        result = evaluate(scores, gt, bootstrap=9, **options)
        return (get_metrics(result), result.intervals) == (get_metrics(expected), expected.intervals)

    assert (
        matches_expected(TRUNCATED_UNITS)
        and matches_expected(directory, lengths=lengths)
        and matches_expected(concatenated, lengths=lengths)
    )
    with pytest.raises(VadscoreError, match=r"give their order: by the \.list"):
        evaluate(directory, gt)
    write_file(tmp_path, "list/train.list", "other.npy\n")
    write_file(tmp_path, "list/test.list", LIST)
    assert matches_expected(directory) and matches_expected(dict(reversed(TRUNCATED_UNITS.items())))
    with pytest.raises(VadscoreError, match=r"592 frames of .* do not fit the 640"):
        evaluate(UNITS, gt)


def test_evaluate_concatenated_labels_in_wrong_order_raises():
    with pytest.raises(VadscoreError, match="marks anomalies in the normal videos x_label_A"):
        evaluate({"x_label_A": [1, 0], "y_label_G-0-0": [0, 0]}, np.array([1, 0, 0, 0]))


def test_evaluate_two_concatenated_arrays_gives_only_pooled_metrics(tmp_path):
    files = (
        write_file(tmp_path, "pred.npy", concatenate_videos(TRUNCATED_UNITS)),
        write_file(tmp_path, "gt.npy", concatenate_videos(TRUNCATED_MASKS)),
    )
    for result in (
        evaluate(*files, bootstrap=9),
        evaluate(concatenate_videos(TRUNCATED_UNITS), concatenate_videos(TRUNCATED_MASKS)),
    ):
        assert get_metrics(result) == compute_expected(
            expand_units(TRUNCATED_UNITS, TRUNCATED_LENGTHS), TRUNCATED_MASKS
        )
        assert result.auroc_macro is result.intervals is None and "end to end" in result.notes[-1]


def test_evaluate_xdviodet_protocol_gives_published_metrics(shared, tmp_path):
    table = shared / "annotations" / "xd_test.csv"
    raw = shared / "scores" / "raw_samples" / "xdviodet"
    labels = read_labels(table)
    masks = []
    for label in map(labels.find, read_scores(raw, labels).scores.videos):
        masks.append(np.zeros((label.frame_count - 1) // 16 * 16))
        for interval in label.intervals:
            masks[-1][interval.start : interval.end] = 1
    result = evaluate(raw, write_file(tmp_path, "gt.npy", np.concatenate(masks)), lengths=table)
    assert (result.videos, result.frames) == (800, 2_330_384)
    assert (round(100 * result.auroc, 2), round(100 * result.ap_trapezoid, 2)) == (93.42, 79.00)


WIDE = "video,start,end,Ours,note,Theirs,label\ndoor,0,16,0.25,x,0.5,0\ndoor,16,40,0.75,y,0.25,1\nyard,0,16,0.5,z,1,0\n"


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_evaluate_many_wide_table_variant_equals_clean_file(tmp_path, variant):
    result = evaluate_many(
        write_file(tmp_path, "s.csv", TEXT_VARIANTS[variant](WIDE)), {"door": [(16, 40)], "yard": []}
    )
    assert {detector.name.lower(): detector.auroc for detector in result} == {"ours": 1, "theirs": 0}


def test_evaluate_wide_table_without_select_or_with_bad_cell_raises(tmp_path):
    labels = {"door": [(16, 40)], "yard": []}
    with pytest.raises(VadscoreError, match="several detectors, Ours, Theirs; `select`"):
        evaluate(write_file(tmp_path, "s.csv", WIDE), labels)
    with pytest.raises(VadscoreError, match=r"line 2 \(door, Theirs\): '#N/A'"):
        evaluate_many(write_file(tmp_path, "s.csv", WIDE.replace("x,0.5", "x,#N/A")), labels)
    with pytest.raises(VadscoreError, match="no column start, end"):
        evaluate(write_file(tmp_path, "s.csv", "video,start_s,end_s,score\ndoor,0,1,0.5\n"), labels)


def test_evaluate_data_frames_equals_scikit_learn(tmp_path):
    records = [{"video": name, "frame": range(len(y)), "score": FRAMES[name], "label": y} for name, y in MASKS.items()]
    frame = pd.concat(map(pd.DataFrame, records))
    rows = pd.DataFrame([(name, *bounds) for name in INTERVALS for bounds in INTERVALS[name] or [(None, None)]])
    rows.columns = ["video", "start", "end"]
    shuffled = frame.sample(frac=1, random_state=0)
    with_ends = frame.assign(start=frame.frame, end=frame.frame + 1).set_index("video")
    for scores in shuffled, with_ends, frame[["video", "score"]], pa.table(frame):
        for labels in shuffled, rows, MASKS:
            assert get_metrics(evaluate(scores, labels)) == compute_expected(FRAMES)
    views = (
        pa.table(table).set_column(0, "video", pa.array(list(table.video), pa.string_view())) for table in (frame, rows)
    )
    assert get_metrics(evaluate(*views)) == compute_expected(FRAMES), "as Polars holds text"
    wide = frame.rename(columns={"score": "ours"}).assign(truth=frame.label)
    wide.to_parquet(tmp_path / "wide.parquet")
    assert (
        evaluate_many(wide, frame).best("eer")
        == evaluate_many(tmp_path / "wide.parquet", frame).best("ap")
        == ["truth"]
    )
    assert compare(frame, FRAMES, MASKS).difference.intervals["auroc"] == (0, 0)


def test_evaluate_many_named_mappings_compares_first_with_others():
    result = evaluate_many({"ours": FRAMES, "truth": MASKS, "units": UNITS}, INTERVALS, lengths=LENGTHS, bootstrap=5)
    assert result.best("auroc") == ["truth"]
    assert [(pair.first.name, pair.second.name) for pair in result.comparisons] == [
        ("ours", "truth"),
        ("ours", "units"),
    ]
    with pytest.raises(VadscoreError, match="broken: door: the score of frames 1 to 2 is nan"):
        evaluate_many({"broken": {"door": [0, np.nan]}}, {"door": [0, 1]})


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ({}, MASKS, "scores: the mapping contains no videos"),
        (None, MASKS, "scores: .*expected numbers, got None"),
        ({"door": []}, MASKS, r"scores: door: .*shape \(0,\)"),
        ({"door": np.zeros((200, 2))}, MASKS, r"scores: door: .*shape \(200, 2\)"),
        ({"door": [[1], [1, 2]]}, MASKS, "scores: door: expected an array of numbers"),
        ({"door": ["high"]}, MASKS, "scores: door: expected numbers"),
        (pd.DataFrame({"video": ["door"], "score": [np.nan]}), MASKS, "scores: row 1: the score is missing"),
        (pd.DataFrame({"video": ["door", 1], "score": [0, 1]}), MASKS, "scores: the data frame cannot be converted"),
        (pd.DataFrame({"clip": ["door"]}), MASKS, "scores: the table has no column video"),
        (FRAMES, {}, "the labels: no videos are listed"),
        (FRAMES, FRAMES, "the labels: door: a mask must be 0 for normal"),
        (FRAMES, pd.DataFrame({"video": ["door"], "begin": [1]}), "the labels: .*expected the header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_evaluate_invalid_object_names_cause(scores, labels, message):
    with pytest.raises(VadscoreError, match=message):
        evaluate(scores, labels)


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


@pytest.mark.parametrize("name", ["s.pkl", "s.pt", "s.csv", "s.npy", "s.npz", "videos/door.pkl", "videos/door.npy"])
def test_evaluate_pickle_raises_without_loading(tmp_path, name):
    payload = np.array([PicklePayload(tmp_path / "loaded")])
    write_file(tmp_path, name, {"npy": payload, "npz": {"door": payload}}.get(name[-3:], pickle.dumps(payload)))
    with pytest.raises(VadscoreError, match=r"never loads.*numpy\.savez"):
        evaluate(tmp_path / name.split("/")[0], MASKS)
    assert not (tmp_path / "loaded").exists()


def encode_zip(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def encode_npy_header(values):
    np.lib.format.write_array_header_1_0(
        file := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (values,)}
    )
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: encode_zip({"a.npy": encode_npy_header(10**11)}), "the limit is 20,000,000"),
        (lambda: encode_zip({f"{name}.npy": encode_npy_header(10**7) for name in "abc"}), "30,000,000 rows"),
        (lambda: encode_zip({"a.npy": encode_npy_header(1000)}), "a.npy: not a .npy file of numbers"),
        (lambda: encode_zip({"a.npy": b"\x93NUMPY\x02\x00\xff\xff\xff\xff"}), "header has version 2"),
        (lambda: encode_zip({"a.npy": encode_npy([1])}, zipfile.ZIP_BZIP2), "a compression that NumPy does not use"),
        (lambda: encode_zip({f"{number:060000}": b"" for number in range(300)}), "index exceeds 16 MB"),
        (lambda: encode_zip({}), "contains no arrays"),
        (lambda: b"video,score", "not a readable .npz file"),
    ],
)
def test_evaluate_hostile_archive_raises_before_decompressing(tmp_path, content, message):
    with pytest.raises(VadscoreError, match=rf"s\.npz: .*{message}"):
        evaluate(write_file(tmp_path, "s.npz", content()), MASKS)


def test_evaluate_live_run_with_gaps_uses_scored_frames(tmp_path):
    """An overloaded camera skips units, and one that is disconnected skips many."""
    scored_units = np.array([1, 2, 5, 8, 9, 13, 14])
    run = tmp_path / "run"
    probabilities = np.random.default_rng(0).random(15)
    with RunWriter(run, make_metadata()) as writer:
        writer.append_rows(
            Video("door", "door", start_time=1e9),
            make_rows(YES_NO, make_yes_no_loglik(probabilities)).take(scored_units),
        )
    intervals = [(20, 100), (110, 120), (150, 215)]
    scores, masks = (
        {"door": array.reshape(-1, 16)[scored_units].ravel()}
        for array in (np.repeat(probabilities, 16), build_mask(240, *intervals))
    )
    result = evaluate(run, {"door": intervals}, sweep=[1])
    assert get_metrics(result) == compute_expected(scores, masks) and result.map == evaluate(scores, masks).map
    assert result.sweep[1].auroc == approx(evaluate(scores, masks, smooth=1).auroc)
    assert result.notes == ("Left out, since they have no score: 128 frames of door",)
