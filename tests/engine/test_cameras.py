"""Cameras and start times from the site file, the container and daylight saving."""

import os
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from vadscore.engine.scoring.cameras import CameraResolver
from vadscore.errors import UsageError
from vadscore.store.records import Video
from vadscore.store.site import CameraConfig, find_camera_config, matches_camera, merge_sites, read_site

FIRST_PASS = datetime(2027, 10, 31, 0, tzinfo=UTC).timestamp()
"""02:00 in Berlin on the night that daylight saving ends. An hour later it is 02:00 again."""


@pytest.fixture(autouse=True)
def berlin_timezone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


def resolve_path(path, site=(), created=None, modified=None, duration_s=0.0):
    signature = f"1-{modified * 1e9:.0f}-0" if modified else ""
    return CameraResolver(site).resolve_video(Video("name", str(path), file_signature=signature), created, duration_s)


def summarize_video(video):
    return video.camera, video.start_time and f"{datetime.fromtimestamp(video.start_time, UTC):%m-%d %H:%M:%S}"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("recordings/2027-01-02/23/gate/14.20.mp4", ("gate", "01-02 23:14:20")),
        ("gate/ch01_20270102231420.mp4", ("gate", "01-02 22:14:20")),
        ("gate/192.168.1.64_01_20270702231420123.mp4", ("gate", "07-02 21:14:20")),
        ("gate/Cam1.20270102_231420Z.mp4", ("gate", "01-02 23:14:20")),
        ("clips/Arson009_x264.mp4", (None, None)),
    ],
)
def test_resolve_video_without_site_uses_system_timezone(path, expected):
    assert summarize_video(resolve_path(f"/mnt/{path}")) == expected


@pytest.mark.parametrize("duration_s", [10, 1800, 3599, 3600, 3601])
@pytest.mark.parametrize("delay_s", [-1, 1, 600])
@pytest.mark.parametrize("start", [FIRST_PASS, FIRST_PASS + 3600])
def test_resolve_video_repeated_hour_uses_modification_time_as_end(start, delay_s, duration_s):
    video = resolve_path("/gate/20271031_020000.mp4", modified=start + duration_s + delay_s, duration_s=duration_s)
    assert video.start_time == start


def test_resolve_video_repeated_hour_of_copied_file_uses_other_evidence():
    path = "/gate/20271031_020000.mp4"
    created = datetime.fromtimestamp(FIRST_PASS + 3600, UTC)
    assert resolve_path(path, created=created, modified=FIRST_PASS + 86400).start_time == FIRST_PASS + 3600
    assert resolve_path("/gate/RecM02_DST20271031_020000_020100.mp4").start_time == FIRST_PASS
    assert resolve_path("/gate/RecM02_20271031_020000_020100.mp4").start_time == FIRST_PASS + 3600
    assert "guess" in resolve_path(path).time_source
    touched = replace(resolve_path(path, modified=FIRST_PASS + 3600), file_signature="1-5-5")
    assert CameraResolver().resolve_video(touched).start_time == FIRST_PASS + 3600


def test_resolve_video_undated_name_uses_container_time():
    created = datetime(2027, 5, 6, 7, 8, 9, tzinfo=UTC)
    assert summarize_video(resolve_path("/mnt/gate/0001.mp4", created=created)) == ("gate", "05-06 07:08:09")
    assert summarize_video(resolve_path("/mnt/gate/20270102_231420.mp4", created=created))[1] == "01-02 22:14:20"
    video = resolve_path("/mnt/gate/0001.dav", created=created.replace(tzinfo=None))
    assert summarize_video(video) == ("gate", "05-06 05:08:09")
    resolver = CameraResolver([CameraConfig("gate", timezone="UTC")])
    for stored in video, replace(video, container_time=None, camera_id=None):
        assert summarize_video(resolver.resolve_video(stored)) == ("gate", "05-06 07:08:09")


def test_resolve_video_zoneminder_event_uses_modification_time_on_its_date():
    path = "/events/3/2027-01-02/4711/4711-video.mp4"
    end = datetime(2027, 1, 2, 12, tzinfo=UTC).timestamp()
    assert summarize_video(resolve_path(path, modified=end, duration_s=60)) == ("3", "01-02 11:59:00")
    assert resolve_path(path, modified=end + 86400, duration_s=60).start_time is None


def test_resolve_video_changed_system_timezone_keeps_start_time():
    video = resolve_path("/gate/20270102_231420.mp4")
    os.environ["TZ"] = "Asia/Tokyo"
    time.tzset()
    assert CameraResolver().resolve_video(video) == video


def test_resolve_video_with_site_applies_tables(tmp_path):
    (tmp_path / "site.toml").write_text(
        '[north]\nfiles = ["odd/**/n-*.avi"]\ntime_format = "%d.%m.%y/n-%Hh%M"\nTimezone = "Asia/Tokyo"\n'
        '[gate]\ntimezone = "UTC"\nignore = [0, 0, 0.5, 0.1]\nurl = "rtsp://me:s3cr3t@host/"\n'
        '[shed]\nfiles = "shed [old]"\n[barn]\ntime_format = "%d.%m.%y/%H%M"\n[attic]\ntime_format = "%s-x"\n'
    )
    site = read_site(tmp_path / "site.toml")
    expected = {
        tmp_path / "odd/02.01.27/n-23h14.avi": ("north", "01-02 14:14:00"),
        "/mnt/gate/ch01_20270102231420.mp4": ("gate", "01-02 23:14:20"),
        "/mnt/gate/clip.mp4": ("gate", None),
        tmp_path / "shed [old]/a/b.mp4": ("shed", None),
        "/mnt/barn/02.01.27/2314.mp4": ("barn", "01-02 22:14:00"),
        "/mnt/attic/1200000000-x.mp4": ("attic", "01-10 21:20:00"),
    }
    assert {path: summarize_video(resolve_path(path, site)) for path in expected} == expected
    assert site[1].ignore == ((0, 0, 0.5, 0.1),)
    assert "s3cr3t" not in f"{site} {site[1].to_dict()}"


def test_find_camera_config_channel_inherits_from_its_directory():
    site = [
        CameraConfig("nvr", timezone="UTC", threshold=0.5),
        CameraConfig("nvr/ch02", threshold=0.9),
        CameraConfig("ch01", files=("/other",), threshold=0.1),
    ]
    videos = [resolve_path(f"/mnt/nvr/2027-01-02/{name}_20270102231420.mp4", site) for name in ("ch01", "ch02")]
    configs = [find_camera_config(site, video) for video in videos]
    assert [(config.timezone, config.threshold) for config in configs] == [("UTC", 0.5), ("UTC", 0.9)]
    selectors = ["nvr", "ch01", "nvr/ch01", "nvr/ch02", "vr"]
    assert [matches_camera(selector, videos[0]) for selector in selectors] == [True, True, True, False, False]


def test_merge_sites_table_deleted_from_its_file_is_dropped():
    stored = [
        CameraConfig("deleted", site_file="/a.toml"),
        CameraConfig("other", site_file="/b.toml"),
    ]
    merged = merge_sites(stored, [CameraConfig("new", site_file="/a.toml")])
    assert [config.name for config in merged] == ["new", "other"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "from 1 to"),
        ('timezone = "UTC"', "outside any camera"),
        ('[a]\nzone = "UTC"', "camera a: unknown key 'zone'"),
        ('[a]\ntimezone = "Mars/Base"', "unknown time zone"),
        ("[a]\nignore = [[0, 0, 300, 40]]", "fractions of the frame"),
        ("[a]\nignore = [[0.5, 0, 0.2, 1]]", "left, top, right, bottom"),
        ("[a]\nignore = 3", "left, top, right, bottom"),
        ("[a]\nthreshold = 80", "from 0 to 1"),
        ('[a]\ntime_format = "%H%M"', "the date, hour and minute"),
        ('[a]\ntime_format = "%Y%m%d%H%M%M"', "the date, hour and minute"),
        ("[a]\nfiles = 3", "text in quotes"),
        ("[a", "site.toml"),
    ],
)
def test_read_site_invalid_content_names_the_cause(tmp_path, text, message):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_site(tmp_path / "site.toml")
