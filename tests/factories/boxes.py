"""A run with a tracked object."""

from tests.factories.recordings import make_scores
from tests.factories.runs import YES_NO, make_metadata, make_yes_no_loglik
from vadscore.store.records import Region, Scene, ScoredUnit
from vadscore.store.writer import RunWriter


def write_run_with_box(run, video, camera_config):
    """Write eight units of one second. The event, from 3 to 5 s, has a person at (0.25, 0.5, 0.75, 0.9)."""
    scene = Scene((Region(1, (0.25, 0.5, 0.75, 0.9), object_class="person"),))
    with RunWriter(run, make_metadata(regions=True, cameras=(camera_config,))) as writer:
        for unit, score in enumerate(make_scores(8, (3, 5, 0.9))):
            span = unit, 16 * unit, 16 * unit + 16, unit, unit + 1
            loglik = {YES_NO: make_yes_no_loglik(score)}
            writer.append_unit(video, ScoredUnit(*span, loglik, scene=scene if score > 0.5 else None))
        writer.finish_video(video)
    return run
