"""RBDC and TBDC by their definition, and random boxes to compare them on."""

from collections import Counter, defaultdict
from itertools import groupby, pairwise

import numpy as np


def compute_iou(first, second):
    """Both corners of a box are pixels of it."""
    width = max(0, min(first[2], second[2]) - max(first[0], second[0]) + 1)
    height = max(0, min(first[3], second[3]) - max(first[1], second[1]) + 1)
    areas = sum((box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (first, second))
    return width * height / (areas - width * height)


def compute_reference_criteria(regions, boxes, frame_counts, min_iou=0.1, min_track_share=0.1):
    """Lower the threshold through every score, recompute both rates at each, and integrate them from 0 to 1."""
    regions = np.asarray(regions).tolist()
    if not regions:
        return [np.nan, np.nan]
    regions_by_frame = defaultdict(list)
    for index, (video, frame, *corners, track) in enumerate(regions):
        regions_by_frame[video, frame].append((index, corners, (video, track)))
    track_lengths = Counter((video, track) for video, *_, track in regions)
    detected_regions = set()
    detected_counts = dict.fromkeys(track_lengths, 0)
    false_positive_count = 0
    frame_count = sum(frame_counts)
    points = [(0, 0, 0)]
    for _, tie in groupby(sorted(np.asarray(boxes).tolist(), key=lambda box: -box[6]), lambda box: box[6]):
        for video, frame, *box, _ in tie:
            matches = [region for region in regions_by_frame[video, frame] if compute_iou(box, region[1]) >= min_iou]
            false_positive_count += not matches
            for index, _, track in matches:
                detected_counts[track] += index not in detected_regions
                detected_regions.add(index)
        track_count = sum(detected_counts[track] / length >= min_track_share for track, length in track_lengths.items())
        points.append(
            (false_positive_count / frame_count, len(detected_regions) / len(regions), track_count / len(track_lengths))
        )
    points.append((points[-1][0] + 1, *points[-1][1:]))
    return [integrate_to_one([(point[0], point[column]) for point in points]) for column in (1, 2)]


def integrate_to_one(points):
    area = 0
    for (x, y), (next_x, next_y) in pairwise(points):
        if x < 1 and next_x > x:
            width = min(next_x, 1) - x
            area += width * (y + (next_y - y) * width / (next_x - x) / 2)
    return area


def generate_boxes(rng, video_count, frame_count, track_count, track_length, false_box_count):
    """Return drifting tracks, a detector's boxes around most of their regions and elsewhere, and the frame counts."""
    regions = []
    for track in range(track_count):
        length = rng.integers(1, 2 * track_length)
        steps = np.arange(min(length, frame_count))
        origin = rng.uniform(0, 400, 2) + np.outer(steps, rng.normal(size=2))
        corners = np.hstack([origin, origin + rng.uniform(20, 120, 2)]).round()
        frames = rng.integers(frame_count - len(steps) + 1) + steps
        regions.append(np.column_stack([0 * steps + rng.integers(video_count), frames, corners, 0 * steps + track]))
    regions = np.concatenate(regions)
    near_boxes = regions[rng.integers(len(regions), size=len(regions))]
    near_boxes[:, 2:6] += np.tile(rng.normal(0, 25, (len(regions), 2)), 2).round()
    near_boxes[:, 6] = rng.normal(1, 1, len(regions))
    origins = rng.uniform(0, 400, (false_box_count, 2))
    false_boxes = np.column_stack(
        [
            rng.integers(video_count, size=false_box_count),
            rng.integers(frame_count, size=false_box_count),
            origins,
            origins + rng.uniform(10, 100, (false_box_count, 2)),
            rng.normal(size=false_box_count),
        ]
    )
    return regions, np.concatenate([near_boxes, false_boxes]), np.full(video_count, frame_count)
