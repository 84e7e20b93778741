import duckdb
import numpy as np
import pandas as pd
import pytest

from tests.factories.runs import YES_NO, make_metadata, make_unit, write_run
from vadscore import open_run
from vadscore.scores.embeddings import quantize_embeddings
from vadscore.scores.scenes import read_scenes
from vadscore.store.records import Region, Scene, Video
from vadscore.store.rows import from_rows
from vadscore.store.writer import RunWriter


def make_random_scene(random):
    if random.random() < 0.3:
        return None
    regions = tuple(
        Region(
            int(random.integers(-(2**63), 2**63)),
            tuple(random.random(4)),
            tuple(random.normal(size=2)),
            str(random.choice(["moving", "stopped", "removed"])),
            quantize_embeddings(random.standard_t(2, 16)) if random.random() < 0.5 else None,
            random.choice(["person", "vehicle", None]),
            random.random(),
        )
        for _ in range(random.integers(4))
    )
    flow = random.random((random.integers(3), 5)).astype(np.float16) if random.random() < 0.5 else None
    return Scene(regions, flow, random.integers(0, 256, (2, 3), np.uint8))


def describe_scene(scene):
    def describe_value(value):
        return (value.dtype, value.shape, value.tolist()) if isinstance(value, np.ndarray) else value

    return scene and (
        [list(map(describe_value, vars(region).values())) for region in scene.regions],
        describe_value(scene.flow),
        describe_value(scene.statistics),
    )


@pytest.fixture
def stored_scenes(tmp_path):
    """The scenes of the videos `a` and `b`, whose units are committed alternately to a run in `tmp_path`."""
    random = np.random.default_rng(0)
    scenes = {name: [make_random_scene(random) for _ in range(40)] for name in "ab"}
    with RunWriter(tmp_path, make_metadata(regions=True)) as writer:
        for index in range(40):
            for name in "ba":
                writer.append_unit(Video(name, name), make_unit(index, scene=scenes[name][index]))
            if index % 7 == 0:
                writer.flush()
    return [*scenes["a"], *scenes["b"]]


def test_read_scenes_returns_stored_scenes_exactly(tmp_path, stored_scenes):
    run = open_run(tmp_path)
    scenes = read_scenes(run, run.answers())
    assert [describe_scene(scenes.get_scene(index)) for index in range(80)] == list(map(describe_scene, stored_scenes))
    regions = [region for scene in stored_scenes if scene for region in scene.regions]
    assert scenes.get_embeddings().tolist() == [regions[index].embedding.tolist() for index in scenes.crop_regions]
    row_indices, statistics = read_scenes(run, run.answers(), ["statistics"]).stack_arrays("statistics")
    assert statistics.tolist() == [stored_scenes[index].statistics.tolist() for index in row_indices]
    with RunWriter(tmp_path) as writer:
        units = from_rows(writer.read_rows("a"), [YES_NO])
    assert [describe_scene(unit.scene) for unit in units.values()] == list(map(describe_scene, stored_scenes[:40]))
    assert pd.read_parquet(tmp_path / "scores").regions.dropna().map(len).sum() == len(regions)
    assert duckdb.sql(f"select sum(len(regions)) from '{tmp_path}/scores/*.parquet'").fetchall() == [(len(regions),)]


def test_read_scenes_after_run_changed_matches_rows_of_snapshot(tmp_path, stored_scenes):
    run = open_run(tmp_path)
    with RunWriter(tmp_path) as writer:
        writer.remove_video("a")
        writer.append_unit(Video("0", "0"), make_unit(0, scene=Scene()))
    scenes = read_scenes(run, run.answers().take(np.arange(35, 50)))
    expected = [None] * 5 + stored_scenes[40:50]
    assert [describe_scene(scenes.get_scene(index)) for index in range(15)] == list(map(describe_scene, expected))


def test_read_scenes_on_run_without_regions_gives_no_scene(tmp_path):
    run = open_run(write_run(tmp_path, {"a": [0.5, 0.5]}))
    scenes = read_scenes(run, run.answers())
    assert scenes.has_scene.tolist() == [False, False] and scenes.box.shape == (0, 4) and scenes.get_scene(1) is None


def test_region_rounds_embedding_once_and_keeps_its_direction():
    for embedding in quantize_embeddings(np.random.default_rng(0).standard_t(3, (200, 768))):
        rounded = Region(0, (0, 0, 1, 1), embedding=embedding).embedding
        assert np.array_equal(Region(0, (0, 0, 1, 1), embedding=rounded).embedding, rounded)
        assert np.corrcoef(embedding, rounded)[0, 1] > 0.997
