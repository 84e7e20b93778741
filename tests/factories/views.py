"""Synthetic luma grids of a camera's view, and changes to them."""

from types import SimpleNamespace

import numpy as np
from scipy.ndimage import gaussian_filter

from vadscore.engine.regions.statistics import StatisticsExtractor
from vadscore.engine.video.luma import GRID

UNIT_S = 16 / 30
_PANORAMA = np.kron(np.random.default_rng(0).uniform(50, 200, (32, 64)), np.ones((3, 3)))
USUAL_VIEW = _PANORAMA[:, :GRID]
TAMPERED_VIEWS = {
    "covered": np.tile(np.linspace(70, 90, GRID), (GRID, 1)),
    "dark": np.full((GRID, GRID), 16.0),
    "blurred": gaussian_filter(USUAL_VIEW, 1.5),
    "moved": _PANORAMA[:, 40 : 40 + GRID],
}


def extract_statistics(views, ignore=()):
    """Return the stored statistics, or None, of one unit per luma grid, with sensor noise."""
    rng = np.random.default_rng(0)
    extractor = StatisticsExtractor(ignore)
    frames = (SimpleNamespace(compute_luma=(view + rng.normal(0, 0.5, view.shape)).copy) for view in views)
    return [extractor.extract(frame, index * UNIT_S) for index, frame in enumerate(frames)]
