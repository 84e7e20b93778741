"""Finds the files below the input paths.

Paths are strings here, because creating a `Path` for each of a recorder's files would dominate the run time.
"""
# ruff: noqa: PTH100, PTH110, PTH112, PTH120

import logging
import os
import re
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, TypeAlias

from vadscore.engine.video.container import VIDEO_SUFFIXES
from vadscore.engine.video.frame_directory import is_frame_directory
from vadscore.engine.video.media_segments import MEDIA_SEGMENT_SUFFIX, is_init_segment, list_auxiliary_segments
from vadscore.errors import NotFoundError, UsageError
from vadscore.store.garbage_collection import pause_garbage_collection
from vadscore.store.site import CHANNEL_SEPARATOR
from vadscore.store.toml_files import require_text

log = logging.getLogger(__name__)

Inputs: TypeAlias = str | Path | Iterable[str | Path]

_EXPORTED_CLIP_NAME = re.compile(r"(event-[0-9a-f]{20}|\d{3,}_.*_\d+s_[0-9a-f]{6})\.mp4")
"""The names that `report` and `events --clips` write."""


class InputFile(NamedTuple):
    path: str
    relative_path: str | None
    """The path below the input directory, or None if the file itself is the input."""
    is_directory: bool = False


@dataclass
class InputListing:
    inputs: list[InputFile] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """An error message for each directory or symbolic link that could not be followed, by path."""
    empty_directories: list[str] = field(default_factory=list)
    camera: str | None = None
    """The camera of all inputs, overriding their paths and the site file's `files`."""


def find_videos(inputs: Inputs, camera: str | None = None) -> InputListing:
    """List video files and frame directories.

    Args:
        inputs: Files, and directories to search recursively.
        camera: The camera to assign to all of them.

    Returns:
        Each video once, and the paths that could not be searched.

    Raises:
        NotFoundError: An input does not exist, or is a directory without videos.
        UsageError: An input is a URL, or `camera` is not a valid name.
    """
    if camera is not None:
        require_text("camera", camera)
        if CHANNEL_SEPARATOR in camera:
            raise UsageError(f"camera must be a name without {CHANNEL_SEPARATOR}")
    listing = _find_inputs(inputs, VIDEO_SUFFIXES, InputListing(camera=camera))
    named_paths = [Path(file.path) for file in listing.inputs if file.relative_path is None]
    # A shell pattern such as gate/* lists the initialization segment along with the media segments.
    if directories := {path.parent for path in named_paths if path.suffix.lower() == MEDIA_SEGMENT_SUFFIX}:
        init_paths = {str(path) for path in named_paths if path.parent in directories and is_init_segment(path)}
        listing.inputs = [file for file in listing.inputs if file.path not in init_paths] or listing.inputs
    return listing


def find_files(inputs: Inputs, suffixes: Collection[str]) -> list[Path]:
    """List the files in `inputs`, and those with one of `suffixes` at any depth of its directories, each once."""
    listing = _find_inputs(inputs, suffixes, InputListing())
    for message in listing.failures.values():
        log.warning(f"error: {message}")
    return [Path(file.path) for file in listing.inputs]


@pause_garbage_collection()
def _find_inputs(inputs: Inputs, suffixes: Collection[str], listing: InputListing) -> InputListing:
    real_paths: set[str] = set()
    for argument in [inputs] if isinstance(inputs, str | Path) else inputs:
        path = os.path.abspath(argument)  # Symbolic links are not resolved, so that they keep the user's names.
        if not os.path.exists(path):
            # The argument is not echoed, because it may contain a password.
            if re.match(r"[A-Za-z]{3,}:/|[^/@]+:[^/]*@", str(argument)):
                raise UsageError(
                    "an input is a URL, but must be a file or directory; for cameras, use `vadscore watch`"
                )
            cause = "is a symbolic link to a missing target" if os.path.lexists(path) else "no such file or directory"
            raise NotFoundError(f"{argument}: {cause}")
        failure_count = len(listing.failures)
        if os.path.isdir(path):
            files = _walk_directory(path, suffixes, listing)
        else:
            files = [(os.path.realpath(path), InputFile(path, None))]
        if not files and len(listing.failures) == failure_count:
            raise NotFoundError(f"{argument}: no file in this directory ends in {', '.join(sorted(suffixes))}")
        new_files = [file for real, file in files if real not in real_paths and not real_paths.add(real)]  # type: ignore[func-returns-value]
        listing.inputs += sorted(new_files, key=lambda file: file.path.replace(os.sep, "\0"))
    return listing


def _walk_directory(root: str, suffixes: Collection[str], listing: InputListing) -> list[tuple[str, InputFile]]:
    """List (real path, input) pairs. Symbolic links come last, so that a target within `root` keeps its own name."""
    files: list[tuple[str, InputFile]] = []
    linked_files: list[tuple[str, InputFile]] = []
    frame_directories: list[tuple[str, InputFile]] = []
    visited: set[str] = set()
    queue = deque([(root, os.path.realpath(root))])
    prefix_length = len(root.rstrip(os.sep)) + 1
    finds_videos = suffixes is VIDEO_SUFFIXES
    while queue:
        directory, real_directory = queue.popleft()
        if real_directory in visited:
            if (os.path.realpath(os.path.dirname(directory)) + os.sep).startswith(os.path.join(real_directory, "")):  # noqa: PTH118
                log.warning(f"{directory} links back to one of its ancestors, and is not followed")
            continue
        visited.add(real_directory)
        entries = _list_entries(directory, listing)
        names = [entry.name for entry in entries]
        all_names = "/".join(names).lower()
        may_have_clips = "event-" in all_names or "s_" in all_names
        has_init_name = finds_videos and "init" in all_names
        excluded_names = list_auxiliary_segments(Path(directory), names) if has_init_name else ()
        has_matches = False
        is_real = directory == real_directory
        for entry in entries:
            name = entry.name
            path = entry.path
            is_link = entry.is_symlink()
            if is_link and not os.path.exists(path):
                listing.failures[path] = f"{path}: is a symbolic link to a missing target"
                continue
            real_path = os.path.realpath(path) if is_link else path if is_real else real_directory + os.sep + name
            if entry.is_dir():
                (queue.append if is_link else queue.appendleft)((path, real_path))
            elif name[name.rfind(".") :].lower() in suffixes:
                has_matches = True
                if name not in excluded_names and not (may_have_clips and _EXPORTED_CLIP_NAME.fullmatch(name)):
                    file = InputFile(path, path[prefix_length:])
                    (linked_files if is_link else files).append((real_path, file))
        if finds_videos and not has_matches and is_frame_directory(Path(directory), names):
            frame_directories.append((real_directory, InputFile(directory, directory[prefix_length:] or None, True)))
    files += linked_files
    return files + _exclude_snapshot_directories(frame_directories, files)


def _list_entries(directory: str, listing: InputListing) -> list[os.DirEntry[str]]:
    try:
        # Hidden files belong to other programs, such as the ._clip.mp4 that macOS writes next to clip.mp4.
        entries = sorted((entry for entry in os.scandir(directory) if entry.name[0] != "."), key=attrgetter("name"))
    except OSError as error:
        listing.failures[directory] = f"{directory}: cannot be read ({error.strerror})"
        return []
    if not entries:
        listing.empty_directories.append(directory)
    return entries


def _exclude_snapshot_directories(
    frame_directories: list[tuple[str, InputFile]], files: list[tuple[str, InputFile]]
) -> list[tuple[str, InputFile]]:
    """Numbered images in a directory that has video files below it are a camera's snapshots, not a video."""
    ancestors: set[str] = set()
    for _, file in files if frame_directories else ():
        path = file.path
        while (path := os.path.dirname(path)) not in ancestors:
            ancestors.add(path)
    return [(real_path, file) for real_path, file in frame_directories if file.path not in ancestors]
