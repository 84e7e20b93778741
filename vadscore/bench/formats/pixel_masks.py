"""Regions and tracks from pixel masks, which identify neither."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadscore.bench.formats.limits import check_row_count


def extract_regions(masks: Iterable[NDArray[Any]]) -> NDArray[np.float64]:
    """Return the regions of one video's masks as [regions, 6]: frame, x_min, y_min, x_max, y_max, track ID.

    A region is the bounding box of an 8-connected component. Components of consecutive frames that share a pixel belong
    to one track. Only two frames are held at a time.
    """
    from scipy import ndimage, sparse  # Slow to import, and only needed for RBDC and TBDC.

    regions: list[tuple[int, ...]] = []
    links = [np.empty((2, 0), np.int64)]
    previous_ids = None  # [height, width] 1 + the region index of each pixel of the previous frame, or 0
    for frame, mask in enumerate(masks):
        rows = np.flatnonzero(mask.any(axis=1))
        if not rows.size:
            previous_ids = None
            continue
        columns = np.flatnonzero(mask.any(axis=0))
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        components, _ = ndimage.label(mask[window], np.ones((3, 3)))
        region_ids = np.zeros(mask.shape, np.int32)
        region_ids[window] = np.where(components, components + len(regions), 0)
        for ys, xs in ndimage.find_objects(components):
            top = rows[0]
            left = columns[0]
            regions.append((frame, left + xs.start, top + ys.start, left + xs.stop - 1, top + ys.stop - 1))
        check_row_count(len(regions))
        if previous_ids is not None:
            is_shared = (components > 0) & (previous_ids[window] > 0)
            pairs = np.unique(previous_ids[window][is_shared].astype(np.int64) << 32 | region_ids[window][is_shared])
            links.append(np.array(np.divmod(pairs, 1 << 32)) - 1)
        previous_ids = region_ids
    if not regions:
        return np.empty((0, 6))
    sources, targets = np.hstack(links)
    graph = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(len(regions), len(regions)))
    _, track_ids = sparse.csgraph.connected_components(graph, directed=False)
    return np.column_stack([regions, track_ids]).astype(np.float64)
