import numpy as np
import pandas as pd
import pytest

from tests.factories.runs import YES_NO, make_metadata, make_unit
from vadscore import forget
from vadscore.scores.embeddings import quantize_embeddings
from vadscore.scores.run import read_embeddings
from vadscore.store.records import Video
from vadscore.store.rows import from_rows
from vadscore.store.writer import RunWriter

UNIT_COUNT = 61


def make_embeddings(seed):
    """Every fourth unit is an anchor. Unit 9 claims to be interpolated, but does not follow from its neighbours."""
    anchors = quantize_embeddings(np.random.default_rng(seed).normal(size=(17, 32)))
    indices, fractions = np.divmod(np.arange(UNIT_COUNT), 4)
    weights = fractions[:, None] / 4
    embeddings = quantize_embeddings(anchors[indices] * (1 - weights) + anchors[indices + 1] * weights)
    embeddings[::4] = anchors[:-1]
    embeddings[9] = anchors[-1]
    return embeddings


@pytest.mark.parametrize("units_per_commit", [1, 7, 100])
def test_interpolated_embeddings_are_omitted_and_read_back_exactly_also_after_retention(tmp_path, units_per_commit):
    expected = {name: make_embeddings(seed) for seed, name in enumerate("ab")}
    with RunWriter(tmp_path, make_metadata()) as writer:
        for index in range(UNIT_COUNT):
            for name, embeddings in expected.items():
                unit = make_unit(index, embedding=embeddings[index], interpolated=index % 4 > 0)
                writer.append_unit(Video(name, name, start_time=0.0), unit)
            if (index + 1) % units_per_commit == 0:
                writer.flush()
    assert 2 * 17 <= pd.read_parquet(tmp_path / "scores").embedding.count() <= 2 * 25
    for first_unit in 0, 14:
        forget(tmp_path, before=f"1970-01-01T00:00:{first_unit // 2:02}Z")
        actual = read_embeddings(tmp_path, dict.fromkeys(expected, range(UNIT_COUNT)))
        with RunWriter(tmp_path) as writer:
            for name, embeddings in expected.items():
                remaining = embeddings[first_unit:].tolist()
                assert [actual[name, index].tolist() for index in range(first_unit, UNIT_COUNT)] == remaining
                units = from_rows(writer.read_rows(name), [YES_NO])
                assert [unit.embedding.tolist() for unit in units.values()] == remaining
