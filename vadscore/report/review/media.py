"""The media of a review page: links to the videos, thumbnails, and clips where a browser needs them."""

import logging
import os
import re
import shutil
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from vadscore.engine.clips import MARGIN_S, WORKER_COUNT, write_excerpts
from vadscore.engine.clips.excerpts import Excerpt, ExcerptLocator
from vadscore.engine.clips.seek import is_browser_playable
from vadscore.engine.clips.source_files import SourceFileLocator
from vadscore.engine.scoring.cameras import get_scored_rotation
from vadscore.errors import InputError
from vadscore.events.event import Event
from vadscore.messages import format_list
from vadscore.report.review.contents import PageContents
from vadscore.store.files import atomic_write, compute_key, read_file_signature, remove_temporary_files
from vadscore.store.json_lines import read_json_lines

log = logging.getLogger(__name__)

MEDIA_DIRECTORY = "media"
MAX_CLIP_S = 120.0
"""The clip of a longer event contains the part around its peak."""
CLIP_SIDE = 1280
THUMBNAIL_SIDE = 256
_MEDIA_NAME_PATTERN = re.compile(r"event-[0-9a-f]{20}\.(jpg|mp4)")
_MAX_LOGGED_FAILURES = 10
_GENERIC_ERROR = "The footage was missing, changed or unreadable when this page was written."


class Media:
    """Writes the directory `media` in `output_directory`. Only the files that contain `events` are decoded."""

    def __init__(
        self,
        contents: PageContents,
        events: Sequence[Event],
        output_directory: Path,
        source_files: SourceFileLocator,
        always_clips: bool,
    ) -> None:
        self._contents = contents
        self._output_directory = output_directory
        self._source_files = source_files
        self._errors: dict[str, str] = {}
        """By video name, the reason that its footage is unavailable."""
        self._clips: dict[Event, dict[str, Any]] = {}
        self.thumbnails: dict[Event, str] = {}
        (output_directory / MEDIA_DIRECTORY).mkdir(parents=True, exist_ok=True)
        remove_temporary_files(output_directory / MEDIA_DIRECTORY, "event-*")

        event_videos = {name for event in events for name in (event.video, event.peak_video) if name}
        paths = self._locate_videos(event_videos)
        self._linked_paths = {} if always_clips else self._select_playable(paths, event_videos)
        self._cut_previews(events)
        self.alert_images = self._copy_alert_images()
        """Image URLs by page row."""
        self.failed = [video.name for video in contents.videos if video.name in self._errors and not video.live]
        for name in self.failed[:_MAX_LOGGED_FAILURES]:
            log.warning(f"no footage on the page: {self._errors[name]}")
        if (unlogged_count := len(self.failed) - _MAX_LOGGED_FAILURES) > 0:
            log.warning(f"no footage for {unlogged_count:,} more videos; the page marks each of them")

    def add_links(self, data: dict[str, Any], hide_paths: bool) -> None:
        """Add links or errors to the files of `data`, and clips to its timelines.

        With `hide_paths`, the errors omit their causes, which contain local paths.
        """
        directory_indices: dict[str, int] = {}
        for file, video in zip(data["files"], self._contents.videos, strict=True):
            if error := self._errors.get(video.name):
                file["error"] = _GENERIC_ERROR if hide_paths and not video.live else f"{error}."
            elif path := self._linked_paths.get(file["name"]):
                directory, _, name = path.rpartition(os.sep)
                file["link"] = directory_indices.setdefault(directory, len(directory_indices)), quote(os.fsencode(name))
        data["directoryUrls"] = [
            _build_directory_urls(Path(directory + os.sep if directory else "."), self._output_directory)
            for directory in directory_indices
        ]
        timelines = dict(zip(self._contents.rows.videos, self._contents.timeline_indices.tolist(), strict=True))
        for event, clip in self._clips.items():
            data["timelines"][timelines[event.video]].setdefault("clips", []).append(clip)

    def remove_unused_files(self) -> None:
        """Delete the media of earlier reports, so that they are not sent with this one."""
        used_urls = {
            *self.thumbnails.values(),
            *self.alert_images.values(),
            *(clip["url"] for clip in self._clips.values()),
        }
        for path in (self._output_directory / MEDIA_DIRECTORY).iterdir():
            if _MEDIA_NAME_PATTERN.fullmatch(path.name) and f"{MEDIA_DIRECTORY}/{path.name}" not in used_urls:
                path.unlink()

    def _locate_videos(self, event_videos: set[str]) -> dict[str, str]:
        paths = {}
        locator = self._source_files
        for video in self._contents.videos:
            try:
                paths[video.name] = (
                    str(locator.find_verified(video)) if video.name in event_videos else locator.find_unverified(video)
                )
            except InputError as error:
                self._errors[video.name] = str(error)
        return paths

    def _select_playable(self, paths: dict[str, str], event_videos: set[str]) -> dict[str, str]:
        """Return the `paths` that browsers can play. Of a timeline's similar files without events, one is probed."""
        representatives: dict[Hashable, str] = {}
        representative_by_video = {}
        for video, timeline in zip(self._contents.videos, self._contents.timeline_indices.tolist(), strict=True):
            # A file that the site rotates gets clips, which are upright.
            if (path := paths.get(video.name)) and not video.damage and not get_scored_rotation(video):
                group_key = (
                    video.name if video.name in event_videos else (timeline, path[-4:], video.height, video.width)
                )
                representative_by_video[video.name] = representatives.setdefault(group_key, video.name)

        def is_playable(name: str) -> bool:
            try:
                return is_browser_playable(Path(paths[name]))
            except InputError:
                return True  # The browser may still try. If the file has an event, its thumbnail reports the cause.

        with ThreadPoolExecutor(WORKER_COUNT) as pool:
            playable = dict(zip(representatives.values(), pool.map(is_playable, representatives.values()), strict=True))
        return {
            name: paths[name] for name, representative in representative_by_video.items() if playable[representative]
        }

    def _cut_previews(self, events: Sequence[Event]) -> None:
        locator = ExcerptLocator(self._contents.ranking.curves, self._source_files, self._contents.ranking.run)
        missing_excerpts = dict[Path, Excerpt]()

        def schedule_excerpt(excerpt: Excerpt, suffix: str) -> str:
            # The name is a hash of the content, so that a second report writes only new excerpts.
            files = [
                (part.video.digest or (part.path, read_file_signature(part.path)), part.shift_s)
                for part in excerpt.parts
            ]
            key = compute_key(files, excerpt.start_s, excerpt.end_s, excerpt.longest_side, repr(excerpt.annotation))
            url = f"{MEDIA_DIRECTORY}/event-{key}{suffix}"
            if not (self._output_directory / url).exists():
                missing_excerpts[self._output_directory / url] = excerpt
            return url

        for event in events:
            try:
                self.thumbnails[event] = schedule_excerpt(locator.locate_peak(event, THUMBNAIL_SIDE), ".jpg")
                if not all(name in self._linked_paths for name in (event.video, *event.later_videos)):
                    padded_end_s = event.end_s + MARGIN_S
                    start_s = max(
                        event.start_s - MARGIN_S, min(event.peak_s - MAX_CLIP_S / 2, padded_end_s - MAX_CLIP_S)
                    )
                    clip = locator.locate_interval(event, start_s, min(padded_end_s, start_s + MAX_CLIP_S), CLIP_SIDE)
                    span = {"startS": clip.shift_s + clip.start_s, "endS": clip.shift_s + clip.end_s}
                    self._clips[event] = {"url": schedule_excerpt(clip, ".mp4")} | span
            except InputError as error:
                if str(error) not in self._errors.values():
                    self._errors[event.video] = str(error)
        failures = write_excerpts(missing_excerpts)
        for event in events:
            if cause := failures.get(self._output_directory / self.thumbnails.get(event, "")):
                del self.thumbnails[event]
                self._errors[event.peak_video or event.video] = cause
            if event in self._clips and (cause := failures.get(self._output_directory / self._clips[event]["url"])):
                del self._clips[event]
                self._errors[event.video] = cause

    def _copy_alert_images(self) -> dict[int, str]:
        rows = self._contents.rows
        run = self._contents.ranking.run.path.resolve()
        live_indices = {video.name: index for index, video in enumerate(self._contents.videos) if video.live}
        images = {}
        missing_paths = []
        for alert in read_json_lines(run / "alerts.jsonl") if live_indices else ():
            match alert:
                case {"video": str(name), "peak_s": float(peak_s) | int(peak_s), "picture": str(image_path)} if (
                    name in live_indices
                ):
                    low, high = rows.offsets[live_indices[name] : live_indices[name] + 2].tolist()
                    row = low + int(np.searchsorted(rows.end_s[low:high], peak_s, "right"))
                    if row < high and rows.start_s[row] <= peak_s:
                        try:
                            images[row] = self._copy_image(run, image_path)
                        except (FileNotFoundError, IsADirectoryError, PermissionError, ValueError):
                            missing_paths.append(image_path)
        if missing_paths:
            log.warning(f"{run} lacks these alert images: {format_list(list(dict.fromkeys(missing_paths)))}")
        return images

    def _copy_image(self, run: Path, relative_path: str) -> str:
        path = (run / relative_path).resolve()
        key = compute_key(path.relative_to(run), read_file_signature(path))  # ValueError for a file outside the run.
        url = f"{MEDIA_DIRECTORY}/event-{key}.jpg"
        if not (self._output_directory / url).exists():
            with path.open("rb") as source, atomic_write(self._output_directory / url) as copy:
                shutil.copyfileobj(source, copy)
        return url


def _build_directory_urls(directory: Path, output_directory: Path) -> list[str]:
    """Return a relative URL, for a page that moves with `directory`, and an absolute one, for a page moved alone."""
    absolute = directory.absolute().as_uri().removesuffix("/")
    with suppress(ValueError):  # On Windows no relative path leads to another drive.
        return [
            quote(os.fsencode(Path(os.path.relpath(directory.resolve(), output_directory.resolve())).as_posix())),
            absolute,
        ]
    return [absolute]
