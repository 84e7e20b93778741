"""The keys in a run's files are a released format. A key may be added here, and never changed or removed."""

import json

import pyarrow.parquet as pq

from tests.factories.runs import YES_NO, make_metadata, make_rows, make_yes_no_loglik
from vadscore.store.questions import read_questions
from vadscore.store.records import Video
from vadscore.store.site import CameraConfig
from vadscore.store.writer import RunWriter


def test_to_json_writes_released_keys():
    stored = json.loads(
        make_metadata([YES_NO, *read_questions("incidents")], cameras=(CameraConfig("gate"),)).to_json()
    )
    assert " ".join(stored) == (
        "format model revision precision backend questions prompts sampling fps max_pixels parameters by_time "
        "skip_still cameras exported_folder selection fp8_version regions defaults"
    )
    assert [" ".join(question) for question in stored["questions"]] == [
        "name text scale reversed order logits",
        "name text scale reversed order logits sentences moving temperature bias level min_level",
    ]
    assert stored["cameras"][0].keys() >= {"name", "files", "timezone", "time_format", "ignore", "ask", "threshold"}
    assert "url" not in stored["cameras"][0]


def test_write_segment_writes_released_keys_and_columns(tmp_path):
    expected = {
        "name": "clip",
        "source": "/clip.mp4",
        "digest": "ab",
        "stamp": "1-2-3",
        "fps": 30.0,
        "height": 240,
        "width": 320,
        "decoder": "pyav",
        "device": "cpu",
        "frames": 16,
        "damage": "truncated",
        "started": 100.0,
        "time_source": "the path",
        "camera": "gate",
        "zone": "UTC",
        "forgotten": False,
    }
    with RunWriter(tmp_path, make_metadata()) as writer:
        writer.append_rows(Video(*expected.values()), make_rows(YES_NO, make_yes_no_loglik([0.5]), fps=32))
    (path,) = (tmp_path / "scores").glob("*.parquet")
    footer = json.loads(pq.read_metadata(path).metadata[b"videos"])
    ((_, *entry, values),) = footer["entries"]
    assert entry == [1, {"yes-no": [16, 16]}, [100.0, 100.5], False, 0.5]
    assert (footer["constants"] | dict(zip(footer["fields"], values, strict=True))).items() >= expected.items()
    assert " ".join(pq.read_schema(path).names) == (
        "video question unit start end start_s end_s time scored loglik text still motion embedding interpolated "
        "regions region_embeddings flow statistics box embedding_sources"
    )
