"""Display names for camera IDs: the shortest that are unambiguous in a run."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from vadscore.store.site import CHANNEL_SEPARATOR, list_path_suffixes

_CAMERA_NUMBER = re.compile(r"cam(?:era)?[-_ ]?\d*", re.IGNORECASE)
_CHANNEL_NUMBER = re.compile(r"(?:.*[-_ ])?(?i:ch(?:annel)?)[-_ ]?\d+|[AD]\d+|[\d._]+|.+_\d\d|[ABCFIR]")


def assign_camera_names(camera_ids: Collection[str]) -> dict[str, str]:
    """Return a distinct name for each of the distinct `camera_ids`.

    A name is a suffix of the camera's path. A channel that is only a number does not describe the camera, so the name
    includes its directory (`nvr/ch01`), and omits the channel if the directory has no other.
    """
    parts = {camera_id: camera_id.partition(CHANNEL_SEPARATOR)[::2] for camera_id in camera_ids}
    camera_counts = Counter(directory for directory, _ in parts.values())
    owners = defaultdict(set)
    for directory, channel in parts.values():
        for suffix in list_path_suffixes(directory):
            owners[suffix].add((directory, ""))
        for suffix in list_path_suffixes(f"{directory}/{channel}") if channel else ():
            owners[suffix].add((directory, channel))
    names = {}
    for camera_id, (directory, channel) in parts.items():
        is_derived = CHANNEL_SEPARATOR in camera_id
        candidates = _list_candidates(directory, channel, camera_counts[directory] == 1) if is_derived else []
        names[camera_id] = next((name for name in candidates if len(owners[name]) == 1), camera_id)
    return names


def _list_candidates(directory: str, channel: str, is_only_camera: bool) -> list[str]:
    is_channel_number = bool(_CHANNEL_NUMBER.fullmatch(channel))
    if not channel or (directory and is_only_camera and (is_channel_number or _CAMERA_NUMBER.fullmatch(channel))):
        return list_path_suffixes(directory)
    return list_path_suffixes(f"{directory}/{channel}")[is_channel_number:]
