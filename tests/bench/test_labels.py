import contextlib
import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.bench.file_variants import TEXT_VARIANTS, mutate_content
from vadscore import VadscoreError
from vadscore.bench.formats.limits import MAX_FILE_BYTES
from vadscore.bench.labels import Interval, read_labels, read_lengths
from vadscore.bench.video_names import NameIndex

INTERVAL_CSV = "video,start,end,class\ndoor,40,50,theft\ndoor,10,20,fight\nyard,,,\n"
UCF = "Arson011_x264.mp4  Arson  150  420  680  1267  \nNormal_Videos_003_x264.mp4  Normal  -1  -1  -1  -1  \n"
XD = "v=a.1__#1_label_G-B2-0 0 15 19 30\nv=b__#1_label_B4-0-0.mp4 5 9"
VERA = json.dumps([{"video": "frames/Abuse/Abuse028_x264.mp4", "temporal_label": [165, 240, -1, -1], "length": 1412}])
VIDEO_CSV = "video,frames,class,intervals\ndoor,100,theft,10-20;40-50\nyard,64,Normal,\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "labels.csv"

    def read(content, intervals=None):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(path, intervals)

    return read


def get_bounds(label):
    return [(interval.start, interval.end) for interval in label.intervals]


def test_read_labels_interval_csv_gives_intervals_and_classes(read):
    labels = read(INTERVAL_CSV)
    assert labels.find("door").intervals == (Interval(10, 20, "fight"), Interval(40, 50, "theft"))
    assert labels.find("door").classes == ("fight", "theft")
    assert (labels.find("yard").intervals, labels.find("roof")) == ((), None)


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_read_labels_csv_variant_equals_clean_file(read, variant):
    labels = read(TEXT_VARIANTS[variant](INTERVAL_CSV))
    assert (len(labels.videos), get_bounds(labels.find("door")), get_bounds(labels.find("yard"))) == (
        2,
        [(10, 20), (40, 50)],
        [],
    )
    assert [name.lower() for name in labels.find("door").classes] == ["fight", "theft"]


@pytest.mark.parametrize("variant", ["byte-order mark", "CRLF", "CR", "upper case", "empty rows", "title"])
@pytest.mark.parametrize("separator", [" ", ";", "\t"])
def test_read_labels_official_file_variant_equals_clean_file(read, variant, separator):
    ucf, xd = (read(TEXT_VARIANTS[variant](text.replace(" ", separator))) for text in (UCF, XD))
    assert get_bounds(ucf.find("Arson011_x264")) == [(149, 420), (679, 1267)]
    assert get_bounds(xd.find("v=a.1__#1_label_G-B2-0")) == [(0, 15), (19, 30)]
    assert (len(ucf.videos), len(xd.videos)) == (2, 2)


def test_read_labels_xd_violence_infers_normal_videos_and_classes_from_names(read):
    labels = read(XD)
    assert get_bounds(labels.find("v=b__#1_label_B4-0-0")) == [(5, 9)]
    assert labels.find("v=a.1__#1_label_G-B2-0").classes == ("B2 shooting", "G explosion")
    assert labels.find("clips/Film.2001__#1_label_A.mp4").intervals == ()
    assert labels.find("Film.2001__#1_label_B1-0-0") is None


def test_read_labels_violent_name_without_interval_adds_note(read):
    assert "x_label_G-0-0" in read("x_label_G-0-0 Explosion -1 -1\ny_label_A Normal -1 -1").notes[0]


def test_read_labels_format_with_lengths_gives_frame_counts(read):
    label = read(VERA).find("other/folder/Abuse028_x264.mp4")
    assert (get_bounds(label), label.frame_count, label.classes) == ([(164, 240)], 1412, ("Abuse",))
    assert read("Arson/Arson022_x264.mp4 8640 Arson 3500 4000 -1 -1 ").find("Arson022_x264").frame_count == 8640
    assert (get_bounds(read(VIDEO_CSV).find("door")), read(VIDEO_CSV).find("yard").frame_count) == (
        [(10, 20), (40, 50)],
        64,
    )


def test_read_lengths_labels_without_lengths_raises(tmp_path):
    (tmp_path / "labels.csv").write_text(INTERVAL_CSV)
    with pytest.raises(VadscoreError, match="gives no lengths"):
        read_lengths(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("convention", "expected"),
    [("half-open", [(0, 15), (19, 30)]), ("inclusive", [(0, 16), (19, 31)]), ("one-based", [(0, 15), (18, 30)])],
)
def test_read_labels_intervals_option_overrides_convention(read, convention, expected):
    assert get_bounds(read(XD, convention).find("v=a.1__#1_label_G-B2-0")) == expected


def test_read_labels_reviewed_column_gives_reviewed_intervals(read):
    labels = read("video,start,end,reviewed\ndoor,10,20,40-60;0-30\ndoor,40,50,\nyard,,,5-9\nroof,,,\n")
    assert labels.find("door").reviewed == (Interval(0, 30), Interval(40, 60))
    assert (labels.find("yard").reviewed, labels.find("roof").reviewed) == ((Interval(5, 9),), None)


def test_read_labels_escaped_formula_name_is_restored(read):
    assert get_bounds(read("video,start,end\n'=cam,1,2\n").find("=cam")) == [(1, 2)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("\ufeff\r\n;;\r\n", "the file is empty"),
        ("video,start,end\n", "a header but no rows"),
        ("video,start,end\n\na,20,10\n", r"line 3 \(a\): the interval ends at 10, before it starts at 20"),
        ("video,start,end\na,5,5\n", r"line 2 \(a\): .* contains no frame"),
        ("video,start,end,reviewed\na,1,2,5\n", r"line 2 \(a\): the column reviewed: .* both a start and an end"),
        ("video,start,end\na,5,\n", r"line 2 \(a\): .* both a start and an end"),
        ("video,start,end\na,-5,3\n", "before the first frame"),
        ("video,start,end\na,1.5,3\n", "'1.5' is not a frame number"),
        ("video;start;end\na;1.000;2.000\n", "thousands separator"),
        ("video,start,end\na,0:10,0:20\n", "'0:10' is not a frame number"),
        ("video,start,end\na,1,1e12\n", "past the limit"),
        ("video,start,end\n,1,2\n", "line 2: the video has no name"),
        ("video,start,end\na,1,2,3,4\n", "line 2: the row has more cells"),
        ("video,start,end\na,1,2\na,,\n", r"line 3 \(a\): .* both as normal and with an interval"),
        ("video,start,end,class\na,0,99,Normal\n", "its class is normal"),
        ("video,start,end,start\na,0,9,1\n", "two columns are named start"),
        ("video,start,end,score\na,0,9,1\n", "not a label file"),
        ("video,start,end,label\na,0,9,0\na,9,20,1\n", r"line 2 \(a\): .* its class is normal"),
        ('video,start,end,class\na,0,9,"fight\nb,0,9,fight\n', "line 2: .*quotation mark"),
        ("video,start_s,end_s\na,1,2\n", "line 1: expected the header video,start,end"),
        (UCF + "Abuse028_x264.mp4 Abuse 165\n", "line 3: expected a name, a class"),
        (XD + " 12", "line 2 .* both a start and an end"),
        ("v=c__#1_label_G-0-0 5\n" + XD, "line 1"),
        ('[{"video": 1}]', "entry 1"),
        (INTERVAL_CSV.encode("utf-16"), "not UTF-8"),
        ("video,start,end\nTür,1,2\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_read_labels_invalid_file_names_line_and_cause(read, content, message):
    with pytest.raises(VadscoreError, match=rf"labels\.csv: .*{message}"):
        read(content)


def test_read_labels_oversized_file_raises_before_reading(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(VadscoreError, match="64 MB"):
        read_labels(tmp_path / "huge.csv")


@settings(max_examples=300)
@given(st.binary(max_size=60) | mutate_content(INTERVAL_CSV, UCF, XD, VERA, VIDEO_CSV))
def test_read_labels_fuzzed_text_raises_only_vadscore_errors(read, content):
    with contextlib.suppress(VadscoreError):
        for label in read(content).videos.values():
            assert label.name and all(0 <= start < end for start, end in get_bounds(label))


@pytest.mark.parametrize(
    ("indexed_names", "name", "expected"),
    [
        (["door"], "cam1/door.MP4", "door"),
        (["a\\b\\door.avi"], "b/door", "a\\b\\door.avi"),
        (["cam1/door", "cam2/door"], "site/cam2/door.mp4", "cam2/door"),
        (["cam1/door"], "cam2/door", None),
        (["Film.2001", "Film.2002"], "Film.2002.mkv", "Film.2002"),
        (["Film.2001"], "Film", None),
        (["DOOR"], "door", "DOOR"),
        (["v=aB", "v=Ab"], "v=Ab.mp4", "v=Ab"),
        (["door.mp4", "door.avi"], "door.avi", "door.avi"),
        (["T\u00fcr"], "Tu\u0308r", "T\u00fcr"),
    ],
)
def test_name_index_other_directory_or_extension_matches(indexed_names, name, expected):
    assert NameIndex(indexed_names).find(name) == expected


def test_name_index_ambiguous_name_raises():
    with pytest.raises(VadscoreError, match="any of cam1/door, cam2/door"):
        NameIndex(["cam1/door", "cam2/door"]).find("door")


@pytest.mark.parametrize(
    ("file", "table", "convention", "positives"),
    [
        ("Temporal_Anomaly_Annotation.txt", "ucf", None, 84_338),
        ("ucf_test.csv", "ucf", None, 84_338),
        ("dialects/lavad_ucf_temporal.txt", "ucf", None, 84_338),
        ("dialects/urdmu_UCF_Annotation.txt", "ucf", None, 84_338),
        ("dialects/vera_UCF_Eval.json", "ucf", "half-open", 88_094),
        ("annotations.txt", "xd", None, 538_324),
        ("xd_test.csv", "xd", None, 538_324),
        ("dialects/lavad_xd_temporal.txt", "xd", None, 538_324),
        ("dialects/urdmu_XD_Annotation.txt", "xd", None, 538_324),
    ],
)
def test_read_labels_published_file_gives_published_positive_count(shared, file, table, convention, positives):
    labels = read_labels(shared / "annotations" / file, convention)
    positive_count = 0
    for row in csv.DictReader((shared / "annotations" / f"{table}_test.csv").read_text().splitlines()):
        intervals = get_bounds(labels.find(row["video"]))
        positive_count += len(
            {frame for start, end in intervals for frame in range(start, min(end, int(row["frames"])))}
        )
    assert positive_count == positives


def test_read_labels_classes_with_empty_intervals_label_whole_clips(tmp_path):
    (tmp_path / "clips.csv").write_text("video,frames,class,intervals\na,50,Fighting,\nb,60,Normal,\n")
    videos = read_labels(tmp_path / "clips.csv").videos
    assert [(interval.start, interval.end) for interval in videos["a"].intervals] == [(0, 50)] and not videos[
        "b"
    ].intervals
