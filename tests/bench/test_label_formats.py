"""Masks, clip labels and the benchmarks' files, each with its interval convention."""

import contextlib
import io
import pickle
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from scipy.io import savemat

from tests.bench.file_variants import TEXT_VARIANTS, mutate_content
from tests.factories.files import build_mask, encode_npy, write_file, write_files
from vadscore import InputError, VadscoreError, evaluate
from vadscore.bench.formats import matlab
from vadscore.bench.labels import read_labels, read_lengths

MASKS = {"01_0014": build_mask(40, (0, 3), (10, 20), (39, 40)), "01_0015": build_mask(9)}
EXPECTED_MASKS = {"01_0014": ([(0, 3), (10, 20), (39, 40)], 40), "01_0015": ([], 9)}
MSAD = "name,scenario,total frames,starting frame of anomaly,ending frame of anomaly\nRoad_fire_1,shop,426,1,426\n"
UCSD = (
    "TestVideoFile = {};\nTestVideoFile{end+1}.gt_frame = [61:180];\nTestVideoFile{end+1}.gt_frame = [5:90, 140:200];\n"
)
CLIPS = "video,label\ndoor,1\nyard,0\n"
TRACKS = "video,track,frame,x_min,y_min,x_max,y_max\ndoor,0,1,5,5,9,9\nyard,,,,,,\n"
BY_FRAME = "video,frame,label\ndoor,0,0\ndoor,1,1\nyard,0,0\n"


def summarize_labels(labels, *names):
    actual = {name: labels.find(name) for name in names or labels.videos}
    return {
        name: ([(interval.start, interval.end) for interval in label.intervals], label.frame_count)
        for name, label in actual.items()
    }


def encode_mat(variable, matrices, compressed=True):
    cells = np.empty((1, len(matrices)), object)
    for index, matrix in enumerate(matrices):
        cells[0, index] = matrix
    savemat(file := io.BytesIO(), {"other": "text", variable: cells}, do_compression=compressed)
    return file.getvalue()


def build_pixel_masks(frames):
    volume = np.zeros((len(frames), 5, 7), np.uint8)
    volume[:, 3, 4] = frames
    return volume


@pytest.mark.parametrize("convert", [np.bool_, np.float32, lambda mask: mask[:, None], build_pixel_masks])
def test_read_labels_mask_directory_gives_intervals(tmp_path, convert):
    write_file(tmp_path, ".hidden/other.npy", [7])
    assert (
        summarize_labels(read_labels(write_files(tmp_path, {name: convert(mask) for name, mask in MASKS.items()})))
        == EXPECTED_MASKS
    )


@pytest.mark.parametrize("name", ["gt.npz", "gt.json"])
def test_read_labels_masks_in_one_file_gives_intervals(tmp_path, name):
    assert summarize_labels(read_labels(write_file(tmp_path, name, MASKS))) == EXPECTED_MASKS


def test_read_labels_ubnormal_is_inclusive_from_0(tmp_path):
    name = "abnormal_scene_1_scenario_3"
    normal = "normal_scene_9_scenario_6.mp4"
    np.savetxt(tracks := io.StringIO(), [[2, 0, 240], [5, 320, 450]], delimiter=",")
    write_file(tmp_path, f"set/Scene1/{name}_annotations/{name}_tracks.txt", tracks.getvalue())
    np.savetxt(frames := io.StringIO(), build_mask(451, (0, 241), (320, 451)))
    write_file(tmp_path, f"masks/{name}/ground_truth_frame_level.txt", frames.getvalue())
    lines = write_file(
        tmp_path, "temporal.txt", f"{name} Anomaly 0 240 320 450 -1 -1\n{normal} Normal -1 -1 -1 -1 -1 -1\n"
    )
    for path in tmp_path / "set", tmp_path / "masks", lines:
        assert summarize_labels(read_labels(path), name)[name][0] == [(0, 241), (320, 451)]
    assert summarize_labels(read_labels(tmp_path / "set"), normal) == {normal: ([], None)}
    assert read_labels(tmp_path / "set").find("abnormal_scene_2_scenario_1") is None


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_read_labels_table_variant_equals_clean_file(tmp_path, variant):
    msad, clips, frames = (
        read_labels(write_file(tmp_path, "l.csv", TEXT_VARIANTS[variant](text))) for text in (MSAD, CLIPS, BY_FRAME)
    )
    assert summarize_labels(msad, "Road_fire_1", "MSAD_normal_testing_3") == {
        "Road_fire_1": ([(0, 426)], 426),
        "MSAD_normal_testing_3": ([], None),
    }
    assert msad.find("Road_fire_1").classes[0].lower() == "road_fire"
    assert [bool(clips.find(name).intervals) for name in ("door", "yard")] == [True, False]
    assert summarize_labels(frames, "door", "yard") == {"door": ([(1, 2)], 2), "yard": ([], 1)}


@pytest.mark.parametrize("variant", ["byte-order mark", "CRLF", "CR", "upper case", "empty rows", "title", "spaces"])
def test_read_labels_ucsd_script_is_one_based_in_video_order(tmp_path, variant):
    labels = read_labels(write_file(tmp_path, "UCSDped1.m", TEXT_VARIANTS[variant]("% gt_frame: the frames\n" + UCSD)))
    assert summarize_labels(labels, "Test/Test001", "02.avi") == {
        "Test/Test001": ([(60, 180)], None),
        "02.avi": ([(4, 90), (139, 200)], None),
    }
    assert labels.find("Train001") is labels.find("Test003") is None


@pytest.mark.parametrize("compressed", [True, False])
def test_read_labels_avenue_pixel_masks_gives_frame_intervals(tmp_path, compressed):
    for number, frames in zip((1, 12), MASKS.values(), strict=True):
        write_file(
            tmp_path,
            f"testing_label_mask/{number}_label.mat",
            encode_mat("volLabel", build_pixel_masks(frames) > 0, compressed),
        )
    assert list(summarize_labels(read_labels(tmp_path), "01.avi", "12").values()) == list(EXPECTED_MASKS.values())


def test_read_labels_matlab_intervals_are_one_based(tmp_path):
    cells = [np.array([[78, 392], [120, 422]], np.uint16), np.array([[1.0], [9.0]]), np.empty((0, 0))]
    actual = summarize_labels(read_labels(write_file(tmp_path, "avenue.mat", encode_mat("gt", cells))))
    assert actual == {"01": ([(77, 120), (391, 422)], None), "02": ([(0, 9)], None), "03": ([], None)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Spill_1 Spill 16 31\nquiet_1 Normal -1 -1\n", (16, 32)),
        ("Spill_1 Spill 16 31\nMSAD_normal_testing_1 Normal -1 -1\n", (15, 31)),
        ("Spill_1 Spill 16 31 -1 -1\n", (15, 31)),
        ("Spill_1 Spill 16 31\nNormal_Videos_003_x264 Normal -1 -1\n", (15, 31)),
    ],
)
def test_read_labels_class_lines_follow_benchmark_convention(tmp_path, text, expected):
    assert summarize_labels(read_labels(write_file(tmp_path, "l.txt", text)))["Spill_1"][0] == [expected]


@pytest.mark.parametrize("variant", ["byte-order mark", "CRLF", "empty rows", "title", "tabs"])
def test_read_lengths_lavad_list_gives_frame_counts(tmp_path, variant):
    lengths = read_lengths(
        write_file(tmp_path, "test.txt", TEXT_VARIANTS[variant]("Abuse/Abuse028_x264 0 1411 -1\nb 1 48 3,4\n"))
    )
    assert (lengths.get_frame_count("other/Abuse028_x264.mp4"), lengths.get_frame_count("b")) == (1412, 48)


@pytest.mark.parametrize("text", [CLIPS, "video,class\ndoor,Theft\nyard,Normal\n", '{"door": true, "yard": false}'])
def test_evaluate_clip_labels_mark_all_frames(tmp_path, text):
    labels = write_file(tmp_path, "labels.txt", text)
    scores = {"door": [0.1, 0.9, 0.3], "yard": [0.2]}
    by_frame = evaluate(scores, labels)
    by_video = evaluate(scores, labels, level="video")
    assert (by_frame.positives, by_frame.auroc, by_video.auroc) == (3, 2 / 3, 1)
    assert "--level video" in by_frame.notes[-1] and not any("clipped" in note for note in by_frame.notes)


def encode_declared_size(size):
    compressed_tag = zlib.compress(struct.pack("<II", 14, size) + bytes(1000))
    return encode_mat("gt", [])[:128] + struct.pack("<II", 15, len(compressed_tag)) + compressed_tag


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "l.csv",
            "Week 3\nvideo,start,stop\na,1,2\n",
            "nearest is a row for each interval, .* line 2: .*video,start,end",
        ),
        ("l.csv", "video,start_s,end_s,class\na,1,2,fire\n", "line 1: expected the header video,start,end"),
        ("l.csv", "name,starting frame of anomaly,last\n", "nearest is MSAD's table, .* line 1"),
        ("l.txt", "a Fire 1 2\nb Fire 3 4\nc Fire 5\n", "nearest is UCF-Crime's and LAVAD's lines, .* line 3"),
        ("l.txt", "Fires\na Fire 1.5 2.5\n", "nearest is UCF-Crime's and LAVAD's lines, .* line 2"),
        ("l.txt", "a_label_G-0-0 1 2\nb_label_G-0-0 one two\n", "nearest is XD-Violence's lines, .* line 2"),
        ("l.m", UCSD + "TestVideoFile{end+1}.gt_frame = [1:2:9];", "nearest is UCSD's script, .* line 4"),
        ("test.txt", "a 0 47 3\n", "give it as --lengths"),
        ("l.csv", CLIPS + "roof,0.7\n", "line 4: expected 0 or 1"),
        ("l.csv", CLIPS + "roof,unsure\n", "line 4: expected 0 or 1"),
        ("l.csv", "video,class\ndoor,NaN\n", "line 2: expected 0 or 1"),
        ("l.m", UCSD + "[1:9];", "nearest is UCSD's script, .* line 4"),
        ("l.csv", CLIPS + "door,0\n", "both as normal and with an interval"),
        ("l.csv", BY_FRAME + "yard,2,0\n", "yard: expected one label per frame"),
        ("gt.npy", [0, 0, 0.5], "frame 2 is 0.5"),
        ("gt.npy", [0, np.nan], "frame 1 is nan"),
        ("gt.npy", np.array([[0], [0, 1]], object), "never loads.*numpy.savez"),
        ("gt.json", {"a": [[1, 5]], "b": [0, 1, 1]}, "use one form for all"),
        ("gt.pkl", pickle.dumps(MASKS), "never loads.*numpy.savez"),
        ("gt.mat", b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", "option -v7"),
        ("gt.mat", encode_mat("labels", [np.ones(2)]), "no variable volLabel or gt"),
        ("gt.mat", encode_mat("gt", [np.ones((3, 2))]), "cell 1 of gt"),
        ("gt.mat", encode_mat("gt", [np.ones((2, 2))], False)[:-9], "truncated"),
        ("gt.mat", encode_declared_size(2**32 - 1), "more than 2,000 MB"),
        ("set/a_tracks.txt", "1,5,9\n2,7\n", "a_tracks.txt: line 2: expected an object"),
        ("set/a.txt", "0\n1\n0 1\n", "a.txt: line 3: expected one 0 or 1"),
        ("set/normal_scene_1_scenario_1_tracks.txt", encode_npy(np.zeros(4)), "this normal video has 0"),
        ("set/a_tracks.txt", encode_npy([1, 0.5]), "got 0.5 at frame 1"),
        ("set/a.txt", encode_npy([0, 1]), "a.txt: the file is a NumPy array, not text; rename"),
        ("gt.txt", encode_npy([0, 1]), "the file is a NumPy array, not text; rename"),
        ("set/a.png", "", "has no masks"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_read_labels_invalid_file_names_cause(tmp_path, name, content, message):
    write_file(tmp_path, name, content)
    with pytest.raises(VadscoreError, match=rf"{name.split('/')[0]}: .*{message}"):
        read_labels(tmp_path / name.split("/")[0])


def test_read_labels_mask_with_intervals_option_raises(tmp_path):
    with pytest.raises(VadscoreError, match="--intervals does not apply"):
        read_labels(write_file(tmp_path, "gt.npz", MASKS), "inclusive")


@settings(max_examples=200)
@given(
    content=mutate_content(MSAD, UCSD, CLIPS, BY_FRAME, TRACKS, '{"a": [0, 1, 1], "b": 0}', '{"a": [[1, 5]], "b": []}')
)
def test_read_labels_fuzzed_table_raises_only_vadscore_errors(tmp_path_factory, content):
    with contextlib.suppress(VadscoreError):
        labels = read_labels(write_file(tmp_path_factory.getbasetemp(), "l.txt", content))
        assert all(0 <= start < end for bounds, _ in summarize_labels(labels).values() for start, end in bounds)


def test_load_variables_fuzzed_matlab_files_gives_result_or_error_for_each(tmp_path):
    originals = [encode_mat(name, [np.ones((2, 1))] * 2, flag) for name in ("gt", "volLabel") for flag in (0, 1)]
    rng = np.random.default_rng(0)
    paths = []
    for index in range(200):
        content = bytearray(originals[index % 4])
        content[rng.integers(128, len(content))] = rng.integers(256)
        paths.append(write_file(tmp_path, f"{index}.mat", bytes(content)))
    results = list(matlab.load_variables([*paths, write_file(tmp_path, "clean.mat", originals[0])]))
    assert len(results) == 201 and all(result.keys() <= {"error", "mask", "intervals"} for result in results)
    assert results[-1] == {"intervals": [[1, 1], [1, 1]]}


def test_read_labels_matlab_file_that_crashes_scipy_raises(tmp_path):
    content = bytearray(encode_mat("gt", [np.ones((2, 1))], compressed=False))
    content[-24] = 0  # The matrix's data type, which SciPy uses as an index without a check.
    with pytest.raises(InputError, match=r"gt\.mat: the file is corrupt"):
        read_labels(write_file(tmp_path, "gt.mat", bytes(content)))


@pytest.mark.parametrize(
    ("is_nested", "message"), [(False, "more than 200,000 cells"), (True, "more than 2,000 MB")], ids=["top", "nested"]
)
def test_read_labels_matlab_file_declaring_huge_cell_array_raises(tmp_path, is_nested, message):
    cells = np.full((1, 7), 0.0, object)
    content = encode_mat("gt", [cells] if is_nested else list(cells[0]), compressed=False)
    content = content.replace(struct.pack("<4i", 5, 8, 1, 7), struct.pack("<4i", 5, 8, 1, 10**9))
    with pytest.raises(InputError, match=message):
        read_labels(write_file(tmp_path, "gt.mat", content))


def test_read_labels_stg_nf_arrays_treats_1_as_normal(tmp_path):
    abnormal = "abnormal_scene_1_scenario_3"
    normal = "normal_scene_9_scenario_6"
    training = "abnormal_scene_2_scenario_1"
    expected = {abnormal: ([(3, 7)], 10), normal: ([], 8)}
    path = write_file(tmp_path, f"{abnormal}_tracks.txt", encode_npy(1.0 - build_mask(10, (3, 7))))
    write_file(tmp_path, f"{normal}_tracks.txt", encode_npy(np.ones(8)))
    assert summarize_labels(read_labels(tmp_path)) == expected
    assert summarize_labels(read_labels(path)) == {abnormal: expected[abnormal]}
    write_file(tmp_path, f"{training}_tracks.txt", "1,2,5\r\n")
    assert summarize_labels(read_labels(tmp_path)) == expected | {training: ([(2, 6)], None)}
    assert "1 is normal" in read_labels(tmp_path).describe()
