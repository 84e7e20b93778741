"""Matching scored videos with their labels, and checking that both agree on each video's length."""

from collections.abc import Sequence

from vadscore.bench.formats.limits import MAX_FRAME
from vadscore.bench.labels import Label, Labels
from vadscore.bench.score_rows import LENGTH_TOLERANCE
from vadscore.bench.video_names import get_stem, reject_duplicate_spellings
from vadscore.errors import InputError
from vadscore.messages import format_list


def match_labels(videos: Sequence[str], labels: Labels, subset: bool) -> tuple[list[Label | None], list[str]]:
    """Return the label of each of `videos`, and notes. Without `subset`, an unmatched video or label is an error."""
    matches: list[Label | None] = []
    video_by_label = {name: name for name in videos if name in labels.videos}
    for name in videos:
        label = labels.find(name)
        if label and (other_name := video_by_label.setdefault(label.name, name)) != name:
            # An exact spelling wins, except for a bare number: `01` and `Test001` may be from two benchmarks.
            if other_name != label.name or (other_name.isdecimal() and get_stem(name) != other_name):
                raise InputError(
                    f"the label of {label.name!r} matches both {other_name} and {name}; "
                    "add the directory to the label's name, or evaluate those videos separately"
                )
            label = None
        matches.append(label)
    unlabelled = [name for name, label in zip(videos, matches, strict=True) if label is None]
    unscored = [name for name in labels.videos if name not in video_by_label]
    reject_duplicate_spellings(unlabelled, video_by_label.values())
    reject_duplicate_spellings(unscored, video_by_label)
    causes = [
        f"{len(names):,} {'video has' if len(names) == 1 else 'videos have'} {mismatch}: {format_list(names)}"
        for mismatch, names in (("scores but no label", unlabelled), ("a label but no scores", unscored))
        if names
    ]
    if not video_by_label:
        raise InputError(f"no video has both scores and a label. {'. '.join(causes)}")
    if causes and not subset:
        raise InputError(f"{'. '.join(causes)}. Pass --subset to evaluate the {len(video_by_label):,} with both")
    return matches, [f"Left out, since {cause}" for cause in causes]


def check_label_lengths(labels: Sequence[Label], frame_counts: Sequence[int]) -> list[str]:
    """Raise if a label's frame count is far from its scored `frame_counts`, and return notes on smaller mismatches."""
    clipped = []
    dropped = []
    mismatched = []
    for label, frame_count in zip(labels, frame_counts, strict=True):
        if label.frame_count is not None and label.frame_count != frame_count:
            if abs(label.frame_count - frame_count) > LENGTH_TOLERANCE:
                raise InputError(
                    f"{label.name} has {label.frame_count:,} frames by its label, but scores for {frame_count:,}"
                )
            mismatched.append(label.name)
        if label.intervals and label.intervals[-1].start >= frame_count:
            dropped.append(label.name)
        elif any(frame_count < interval.end < MAX_FRAME for interval in label.intervals):
            clipped.append(label.name)
    names_by_note = {
        "An interval runs past the last scored frame and is clipped": clipped,
        "An interval lies wholly past the last scored frame and does not count": dropped,
        "The scores and the label differ by a few frames in length, and the scored length is used": mismatched,
    }
    return [f"{note}, in {format_list(names)}" for note, names in names_by_note.items() if names]
