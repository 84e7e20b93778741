"""Describing events in a sentence each. This runs after scoring, so it never changes a score."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from vadscore.engine.clips.source_files import SourceFileLocator
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import InputError
from vadscore.events.event import Event
from vadscore.scores.run import Run
from vadscore.store.site import find_camera_config

log = logging.getLogger(__name__)


def describe_events(
    run: Run, events: Sequence[Event], settings: Settings | None = None, source_files: SourceFileLocator | None = None
) -> list[str | None]:
    """Have a generative model describe the window of each event's peak.

    Args:
        run: The run of `events`. Its sampling and frame rate always apply, since they define a unit's window.
        events: The events to describe.
        settings: Which model runs, and how. The default is the run's own model, or the generative default for the run
            of a dual encoder.
        source_files: Finds videos that were moved.

    Returns:
        A sentence for each event; None, with a warning, if its footage is missing or has changed.

    Raises:
        NotFoundError: The model or the extra `vlm` is not installed.
    """
    metadata = run.card
    source_files = source_files or SourceFileLocator()
    sampling = "grid" if metadata.is_dual_encoder else metadata.sampling
    settings = replace(settings or Settings(), sampling=sampling, fps=metadata.fps, run_metadata=metadata)
    if settings.model is None and not metadata.is_dual_encoder:
        settings = replace(settings, model=metadata.pinned_model, max_pixels=settings.max_pixels or metadata.max_pixels)
    scorer = None
    descriptions: list[str | None] = []
    for event in events:
        video = run.videos[event.peak_video or event.video]
        camera_config = find_camera_config(metadata.cameras, video)
        try:
            path = source_files.find_verified(video)
            if scorer is None:
                from vadscore.engine.scorer import Scorer  # It imports torch, which nothing else about events needs.

                scorer = Scorer.from_settings(settings)
            descriptions.append(
                scorer.describe_unit(path, event.peak_unit, camera_config.ignore if camera_config else ())
            )
        except InputError as error:
            log.warning(f"no description: {error}")
            descriptions.append(None)
    return descriptions
