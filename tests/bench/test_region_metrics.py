"""Boxes and labelled regions, from their files to RBDC and TBDC."""

import contextlib
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from PIL import Image
from pytest import approx
from sklearn.metrics import roc_auc_score

from tests.bench.file_variants import TEXT_VARIANTS, mutate_content
from tests.commands import run_cli
from tests.factories.files import write_file, write_files
from tests.kernels.reference_regions import compute_reference_criteria, generate_boxes
from vadscore import InputError, VadscoreError, compare, evaluate
from vadscore.bench.formats.pixel_masks import extract_regions
from vadscore.bench.labels import read_labels
from vadscore.kernels.regions import rank_regions

CORNERS = ["x_min", "y_min", "x_max", "y_max"]
REGIONS, BOXES, FRAME_COUNTS = generate_boxes(np.random.default_rng(0), 3, 30, 9, 8, 150)
FRAME_COUNTS += [0, 5, 11]
NAMES = np.array(["01", "02", "03"])
LENGTHS = dict(zip(NAMES, FRAME_COUNTS, strict=True))
EXPECTED = approx(compute_reference_criteria(REGIONS, BOXES, FRAME_COUNTS), abs=1e-9)
BOX_CSV = "video,frame,x_min,y_min,x_max,y_max,score\ndoor,1,5,5,9,9,0.5\ndoor,0,5,5,9,9,0.75\nyard,,,,,,\n"
TRACK_CSV = "video,track,frame,x_min,y_min,x_max,y_max\ndoor,0,1,5,5,9,9\ndoor,0,2,5,5,9,9\nyard,,,,,,\n"
SMALL_LENGTHS = {"door": 3, "yard": 1}


def build_data_frame(rows, value_name):
    frame = pd.DataFrame(rows[:, 1:], columns=["frame", *CORNERS, value_name])
    return frame.assign(video=NAMES[rows[:, 0].astype(int)]).sample(frac=1, random_state=0)


def write_text_files(directory, rows, columns):
    write_file(directory, "readme.txt", "The files have the following format:")
    for video, name in enumerate(NAMES):
        np.savetxt(directory / f"{name}.txt", rows[rows[:, 0] == video][:, columns], delimiter=",")
    return directory


def get_criteria(result):
    return [result.rbdc, result.tbdc]


def test_evaluate_every_box_and_track_format_equals_reference(tmp_path):
    boxes = build_data_frame(BOXES, "score")
    tracks = build_data_frame(REGIONS, "track_id")
    boxes.rename(columns=lambda name: name.replace("_", " ").title()).to_csv(tmp_path / "boxes.csv")
    boxes.rename(columns=dict(zip(CORNERS, ["x1", "y1", "x2", "y2"], strict=True))).to_parquet(tmp_path / "boxes.pq")
    box_directory = write_text_files(tmp_path / "boxes", BOXES, [1, 2, 3, 4, 5, 6])
    track_directory = write_text_files(tmp_path / "tracks", REGIONS, [6, 1, 2, 3, 4, 5])
    for scores in boxes, tmp_path / "boxes.csv", tmp_path / "boxes.pq", box_directory:
        for labels in tracks, track_directory:
            assert get_criteria(evaluate(scores, labels, lengths=LENGTHS)) == EXPECTED
    assert get_criteria(evaluate(boxes.assign(score=-boxes.score), tracks, lengths=LENGTHS, reverse=True)) == EXPECTED


def test_evaluate_boxes_gives_frame_metrics_and_paired_resamples():
    boxes = build_data_frame(BOXES, "score")
    frame_scores = {name: np.full(frame_count, -9.0) for name, frame_count in LENGTHS.items()}
    for video, frame, *_, score in BOXES:
        frame_scores[NAMES[int(video)]][int(frame)] = max(frame_scores[NAMES[int(video)]][int(frame)], score)
    y = [np.isin(range(count), REGIONS[REGIONS[:, 0] == video, 1]) for video, count in enumerate(FRAME_COUNTS)]

    result = compare(boxes, frame_scores, build_data_frame(REGIONS, "track"), lengths=LENGTHS, bootstrap=40)

    assert result.first.auroc == approx(roc_auc_score(np.concatenate(y), np.concatenate(list(frame_scores.values()))))
    assert (result.difference.auroc, result.difference.rbdc, result.second.tbdc) == (0, None, None)
    resampled = rank_regions(REGIONS, BOXES, FRAME_COUNTS).resample(result.first.resamples.draws)
    assert result.first.intervals["tbdc"] == approx(np.nanpercentile(resampled[1], [2.5, 97.5]))


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_evaluate_box_and_track_table_variant_equals_clean_file(tmp_path, variant):
    boxes = write_file(tmp_path, "boxes.csv", TEXT_VARIANTS[variant](BOX_CSV))
    tracks = write_file(tmp_path, "tracks.csv", TEXT_VARIANTS[variant](TRACK_CSV))
    assert get_criteria(evaluate(boxes, tracks, lengths=SMALL_LENGTHS)) == [0.375, 0.75]


def build_masks():
    """Two objects: one moves right in frames 1 to 3, and one is two diagonal pixels in frames 2 and 4."""
    masks = np.zeros((6, 20, 30), np.uint8)
    for frame in 1, 2, 3:
        masks[frame, 2:6, 2 * frame : 2 * frame + 4] = 255
    masks[[2, 4], 15, 20] = masks[[2, 4], 16, 21] = 255
    return masks


def test_extract_regions_links_overlapping_components_of_consecutive_frames():
    assert extract_regions(build_masks()).tolist() == [
        [1, 2, 2, 5, 5, 0],
        [2, 4, 2, 7, 5, 0],
        [2, 20, 15, 21, 16, 1],
        [3, 6, 2, 9, 5, 0],
        [4, 20, 15, 21, 16, 2],
    ]
    assert extract_regions(np.zeros((2, 3, 3))).shape == (0, 6)


@pytest.mark.parametrize("image_name", ["{:03}.bmp", "frame{:03}.bmp"])
def test_evaluate_ucsd_and_npy_pixel_masks_give_same_criteria(tmp_path, image_name):
    for number, mask in enumerate(build_masks(), 1):
        for path in tmp_path / "Test/Test003_gt" / image_name.format(number), tmp_path / f"Test/Test003/{number}.tif":
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask).save(path)
    boxes = write_file(tmp_path, "boxes/03.txt", "0 1 1 9 9 0.9\n2 4 2 7 5 0.5\n").parent
    write_files(tmp_path / "masks", {"03": build_masks()})
    for labels in tmp_path / "Test", tmp_path / "Test/Test003_gt", tmp_path / "masks", {"03": build_masks()}:
        result = evaluate(boxes, labels)
        assert (result.frames, result.positives, result.counts) == (6, 4, {"regions": 5, "tracks": 3})
        assert get_criteria(result) == approx([5 / 6 / 5, 5 / 6 / 3])
    (tmp_path / "Test/Test003_gt" / image_name.format(3)).unlink()
    with pytest.raises(InputError, match=r"Test003_gt: .* with number 3 next"):
        read_labels(tmp_path / "Test")


def test_evaluate_boxes_with_interval_labels_adds_note(tmp_path):
    result = evaluate(write_file(tmp_path, "boxes.csv", BOX_CSV), {"door": [1, 1, 0], "yard": [0]})
    assert (result.auroc, result.rbdc) == (1, None) and "tracks or pixel masks" in result.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.csv", BOX_CSV.replace("yard,,,,,,\n", ""), "no boxes are listed for yard. If the detector found none"),
        ("b.csv", BOX_CSV.replace("door,1,", "door,3,"), "door has a box in frame 3, but its frames are 0 to 2"),
        ("b.csv", BOX_CSV.replace("0,5,5,9", "0,5,5,4"), r"line 3 \(door\): x_max and y_max must be at least"),
        ("b.csv", BOX_CSV.replace("0,5,5,9", "0,5,,9"), r"line 3 \(door, y_min\): '' is not a number"),
        ("b.csv", BOX_CSV.replace("5,5,9,9", "0.1,0.1,0.5,1"), "must be pixels, not fractions"),
        ("b.csv", BOX_CSV.replace("x_min,y_min,x_max,y_max", "x,y,w,h"), "not a width and a height"),
        ("b.csv", BOX_CSV.replace("0,5,5,9", '0,"1,200",5,"1,300"'), "'1,200' is ambiguous"),
        ("b.csv", BOX_CSV.replace("door,0", "DOOR,0"), "look like one video"),
        ("b.csv", BOX_CSV.replace("score", "confidence"), "needs one column score, got 0"),
        ("b/door.txt", "1,5,5,9,9,0.5\n\n1,5,5,9,0.5\n", "door.txt: line 3: expected frame,x_min,"),
        ("b/door.txt", "1,5,5,9,9,0.5\n\n1.5,5,5,9,9,0.5\n", "door.txt: line 3, read as .*: frame must be an integer"),
        ("b/door.txt", "1,5,5,9,9,nan\n", "line 1, .* must be finite"),
    ],
    ids=lambda value: value[:20],
)
def test_evaluate_invalid_boxes_names_cause(tmp_path, name, content, message):
    write_file(tmp_path, name, content)
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path / name.split("/")[0], write_file(tmp_path, "t.csv", TRACK_CSV), lengths=SMALL_LENGTHS)


@settings(max_examples=100)
@given(content=mutate_content(BOX_CSV, "1,5,5,9,9,0.5\n0,5,5,9,9,0.75\n"))
def test_evaluate_fuzzed_boxes_raises_only_vadscore_errors(tmp_path_factory, content):
    directory = tmp_path_factory.getbasetemp() / "fuzzed boxes"
    tracks = write_file(directory, "t.csv", TRACK_CSV)
    for boxes in write_file(directory, "b.csv", content), write_file(directory, "b/door.txt", content).parent:
        with contextlib.suppress(VadscoreError):
            assert 0 <= evaluate(boxes, tracks, lengths=SMALL_LENGTHS, subset=True).rbdc <= 1


def test_eval_boxes_prints_criteria_and_needs_lengths(tmp_path):
    arguments = ["eval", write_file(tmp_path, "b.csv", BOX_CSV), "--labels", write_file(tmp_path, "t.csv", TRACK_CSV)]
    assert "need the length of door; --lengths" in run_cli(*arguments).stderr
    arguments += ["--lengths", write_file(tmp_path, "lengths.csv", "video,frames\ndoor,3\nyard,1\n")]
    result = json.loads(run_cli(*arguments, "--json").stdout)
    assert [result[key] for key in ("rbdc", "tbdc", "regions", "tracks")] == [0.375, 0.75, 2, 1]
    assert ["TBDC", "0.7500"] in [line.split() for line in run_cli(*arguments).stdout.splitlines()]
