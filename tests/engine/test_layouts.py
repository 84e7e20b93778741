"""Cameras and start times from paths alone, in UTC."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from vadscore.engine.scoring.camera_names import assign_camera_names
from vadscore.engine.scoring.layouts import parse_path

START = "2027-01-02 23:14:20"
MINUTE = "2027-01-02 23:14:00"

# (path, the camera's name alone in a run, start)
RECORDER_PATHS = [
    # Frigate: recordings, older recordings, cache, exports, clips
    ("recordings/2027-01-02/23/gate/14.20.mp4", "gate", START),
    ("recordings/2027-01/02/23/01/14.20.mp4", "01", START),
    ("cache/gate@20270103061420+0700.mp4", "gate", START),
    ("exports/lane_20270102_231420-20270102_231421_kxqmab.mp4", "lane", START),
    ("clips/front_door-1798931660.123456-abc123.mp4", "front_door", START),
    # Hikvision, Dahua, Reolink, Blue Iris, Foscam, Axis, HiSilicon
    ("gate/ch01_20270102231420.mp4", "gate", START),
    ("gate/192.168.1.64_01_20270102231420123_MOTION_DETECTION.mp4", "gate", START),
    ("gate/NVR_ch1_main_20270102231420_20270102232420.dav", "gate", START),
    ("gate/2027-01-02/001/dav/23/23.14.20-23.24.20[R][0@0][0].dav", "gate", START),
    ("gate/2027-01-02/video_001/23.14.20-05.00.00[M][0@0][0].mp4", "gate", START),
    ("gate/Mp4Record/2027-01-02/RecM01_20270102_231420_231520_6D28808_1A468F.mp4", "gate", START),
    ("gate/RecS0A_DST20270102_231420_231520_0_6D28808_1A468F9.mp4", "gate", START),
    ("gate/2027/01/02/Gate_00_20270102231420.mp4", "gate", START),
    ("gate/Cam1.20270102_231420Z.mp4", "gate", START),
    ("gate/record/MDalarm_20270102_231420.mkv", "gate", START),
    ("gate/20270102/23/20270102_230000_12AB_ACCC8E000000/20270102_23/20270102_231420_123F.mkv", "gate", START),
    ("gate/20270102/record000/A270102_231420_231435.264", "gate", START),
    # motionEye, Motion, Viseron, ZoneMinder, Shinobi, MediaMTX, Agent DVR
    ("motioneye/Camera1/2027-01-02/23-14-20.mp4", "Camera1", START),
    ("motioneye/2027/01/02/Corridor1_231420.mp4", "Corridor1", START),
    ("gate/2027/0102/23-14-20.mp4", "gate", START),
    ("gate/31-01-2027/23-14-20.mp4", "gate", "2027-01-31 23:14:20"),
    ("gate/17-20270102231420.mkv", "gate", START),
    ("viseron/drive/2027-01-02/23:14:20.mp4", "drive", START),
    ("viseron/2027-01-02/drive/23:14:20.mp4", "drive", START),
    ("segments/drive/1798931660.m4s", "drive", START),
    ("events/12/27/01/02/23/14/20/20-video.mp4", "12", START),
    ("events/1/27/01/02/23/14/20/4711-video.h264.mp4", "1", START),
    ("videos/group/gate/2027-01-02T23-14-20.mp4", "gate", START),
    ("gate/2027-01-02_23-14-20-123456.mp4", "gate", START),
    ("gate/2027-01-03_01-14-20-123456+0200.mp4", "gate", START),
    ("ABCDE/1_2027-01-02_23-14-20_123.mkv", "ABCDE", START),
    # Synology, Wyze, Xiaomi, Yi, Tapo, Blink, Ring
    ("Family Room/20270102PM/Family Room20270102-171420-1798931660.mp4", "Family Room", START),
    ("Cam1/20270102PM/Cam120270102-231420-1798931660.mp4", "Cam1", START),
    ("gate/20270103AM/gate-20270103-081420-1798931660123-1.mp4", "gate", START),
    ("nursery/record/20270102/23/14.mp4", "nursery", MINUTE),
    ("607ea4123456/2027010307/14M20S_1798931660.mp4", "607ea4123456", START),
    ("hall/00_20270102231420_20270102232420.mp4", "hall", START),
    ("hall/video_0282_0_10_20270102231420_20270102232420.mp4", "hall", START),
    ("hall/record/2027Y01M02D23H/14M20S60.mp4", "hall", START),
    ("hall/2027Y01M02D23H/E214M20S60.mp4", "hall", START),
    ("hall/1798931660-1798931690.mp4", "hall", START),
    ("hall/20270102_231420_tp00001.mp4", "hall", START),
    ("hall/2027-01-02T23_14_20+00_00.mp4", "hall", START),
    ("blink/Roof_Rear_Corner_2027-01-02T15_14_20-0800.mp4", "Roof_Rear_Corner", START),
    ("ring/Porch_20270102_2314.mp4", "Porch", MINUTE),
    # UniFi Protect and its backup tools, UniFi Video
    ("unifi/Front Door - 1-2-2027, 11.14.20pm.mp4", "Front Door", START),
    ("unifi/Yard 1-31-2027, 23.14.20 GMT+1 - 1-31-2027, 23.15.20 GMT+1.mp4", "Yard", "2027-01-31 22:14:20"),
    ("unifi/Front Door (a1b2) - 2027-01-03 - 00.14.20+0100.mp4", "Front Door (a1b2)", START),
    ("Yard/2027-01-02/2027-01-02T23-14-20 smartDetectZone (person).mp4", "Yard", START),
    ("Yard/2027/01/02/1798931660000_1798931662000_1798931600000_1798931660000.mp4", "Yard", START),
    # Tesla, BlackVue, Viofo, 70mai, Thinkware, Nextbase
    ("SentryClips/2027-01-02_23-20-00/2027-01-02_23-14-20-left_repeater.mp4", "left_repeater", START),
    ("van/Record/20270102_231420_NF.mp4", "van", START),
    ("van/2027_0102_231420_001F.MP4", "van", START),
    ("van/NO20270102-231420-000123F.MP4", "van", START),
    ("van/REC_2027_01_02_23_14_20_F.MP4", "van", START),
    ("van/270102_231420_001_FH.MP4", "van", START),
    ("van/FILE270102-231420F.MP4", "van", START),
    # Other notations
    ("gate/2027-01-02/23h/14m20s.mp4", "gate", START),
    ("gate/2027-01-02/201120-201220.mp4", "gate", "2027-01-02 20:11:20"),
    ("blink/27-01/27-01-02/23-14-20_FrontDoor_001.mp4", "FrontDoor", START),
    ("gate/2027/January/02/23-14-20.mp4", "gate", START),
    ("gate/year=2027/month=01/day=02/23-14-20.mp4", "gate", START),
    ("gate/2027-01-03T06:14:20.5+07:00.mp4", "gate", START),
    ("gate/2027-01-02_15-14-20_-0800.mp4", "gate", START),
    ("gate/event-123-2027-01-02_23-14-20_car.mp4", "gate", START),
    ("ftp/gate_00012_20270102231420.mp4", "gate", START),
    ("ftp/2027-01-02/gate/001/dav/23/23.14.20-23.15.00[M][0@0][0].mp4", "gate", START),
    ("ftp/1798931660_6-967003_frontdoor_200-200-400-400_24_769.mp4", "frontdoor", START),
    ("2/2027-01-02 23.14.20.mkv", "2", START),
    ("gate/2027-01-03T04-44-20+05:30.mp4", "gate", START),
    ("gate/2027-01-02 - 19.44.20-0330.mp4", "gate", START),
    ("gate/2027-01-02 11.14.20 PM.mp4", "gate", START),
    ("gate/2027-01-02 at 12.14.20\u202fAM.mov", "gate", "2027-01-02 00:14:20"),
    ("gate/2027-01-02 12.14.20 p.m..mov", "gate", "2027-01-02 12:14:20"),
    ("gate/2027-1-2-9-14-20.mp4", "gate", "2027-01-02 09:14:20"),
    ("gate/2027-01-02_23h14m20s.mp4", "gate", START),
    ("gate/2027年01月02日23时14分20秒.mp4", "gate", START),
    ("gate/02.01.2027 23-14-20.mp4", "gate", START),
    ("gate/02-Jan-2027_23-14-20.mp4", "gate", START),
    ("gate/202701022314.mp4", "gate", MINUTE),
    ("gate/2027-01-02/23-14.mp4", "gate", MINUTE),
    ("gate/20270102/000020.mp4", "gate", "2027-01-02 00:00:20"),
    ("gate/202701/02/23/14-20.mp4", "gate", START),
    ("gate/2027/01/02/23/14/20.mp4", "gate", START),
    ("gate/2027-01-02_23-14-20/video.mp4", "gate", START),
    ("gate/20270102-231420-0001.mp4", "gate", START),
    ("gate-2027-01-02/23-14-20.mp4", "gate", START),
    ("ftp/2027-01-02_gate_23-14-20.mp4", "gate", START),
    ("ftp/2027-01-02T23:14:20Z_gate_motion.mp4", "gate", START),
]

UNDATED_PATHS = [
    "clips/Arson009_x264.mp4",
    "clips/Normal_Videos_881_x264.mp4",
    "clips/Spectre.2015__#01-08-58_01-09-20_label_B1-B2-0.mp4",
    "2027-01-02/xd/Spectre.2015__#01-08-58_01-09-20_label_B1-B2-0.mp4",
    "clips/v=2Vyq1234567__#00-02-00_00-03-00_label_A.mp4",
    "clips/abseiling_0347ZoDXyP0_000095_000105.mp4",
    "clips/VIRAT_S_010204_05_000856_000890.mp4",
    "clips/S001C002P003R002A043_rgb.avi",
    "clips/01_0014.avi",
    "clips/231420.mp4",
    "clips/23/14.mp4",
    "clips/20271345_999999.mp4",
    "clips/20270230_120000.mp4",
    "clips/20270102.mp4",
    "clips/VID-20270102-WA0001.mp4",
    "clips/VID_20270102_0001.mp4",
    "clips/02-01-2027_23-14-20.mp4",
    "clips/2027010223.mp4",
    "clips/0000000001.mp4",
    "clips/1234567890.mp4",
    "clips/948987989.mp4",
    "clips/2401075277.mp4",
    "clips/1598829506284123456.mp4",
    "clips/ab1598829506cd.mp4",
    "clips/ch01_00000000123000000.mp4",
    "clips/Movie.2012.1080p.mkv",
    "clips/GX010123.MP4",
    "2027-01-02/0001.mp4",
    "2027-01-02/12.mp4",
    "2027-01-02/clip_000012.mp4",
    "2027-01-02/videos/000123.mp4",
    "2027-01-02/data/avenue/testing/01/05.avi",
    "2027-01-02_10-00-00/Arson009.mp4",
    "2027-01-02/10-00-00/0001.mp4",
    "events/1/2027-01-02/231420/231420-video.mp4",
]


def name_cameras(paths):
    camera_ids = [parse_path(f"/mnt/{path}").camera_id for path in paths]
    names = assign_camera_names(set(camera_ids))
    return [names[camera_id] for camera_id in camera_ids]


def parse_start(path):
    start = parse_path(f"/mnt/{path}").time
    return start and f"{start.astimezone(UTC) if start.tzinfo else start:%Y-%m-%d %H:%M:%S}"


@pytest.mark.parametrize(("path", "camera", "start"), RECORDER_PATHS)
def test_parse_path_recorder_layout_gives_camera_and_start(path, camera, start):
    assert (name_cameras([path]), parse_start(path)) == ([camera], start)


@pytest.mark.parametrize("path", UNDATED_PATHS)
def test_parse_path_without_time_gives_none(path):
    assert parse_start(path) is None


@pytest.mark.parametrize(
    "path", ["gate/02-01-27/23-14-20.mp4", "gate/02-01-2027/231420.mp4", "2027-01-02/2314.mp4", "a/20270102_0014.mp4"]
)
def test_parse_path_ambiguous_time_is_reported_and_not_guessed(path):
    path_info = parse_path(f"/mnt/{path}")
    assert path_info.time is None
    assert path_info.ambiguity


@pytest.mark.parametrize(
    "expected",
    [
        {"shop/cam1/20270102_231420.mp4": "shop/cam1", "warehouse/cam1/20270102_231420.mp4": "warehouse/cam1"},
        {"ftp/gate_20270102231420.mp4": "gate", "ftp/yard_20270102231420.mp4": "yard", "ftp/1798931660.mp4": "ftp"},
        {"a/gate_20270102231420.mp4": "a/gate", "b/gate/20270102231420.mp4": "b/gate"},
        {"nvr/2027-01-02/ch01_20270102231420.mp4": "nvr/ch01", "nvr/2027-01-03/ch02_20270103000000.mp4": "nvr/ch02"},
        {"nvr/X_ch1_main_20270102231420.dav": "nvr", "nvr/X_ch1_extra1_20270102231420.dav": "nvr"},
        {"nvr/2027-01-02/000/dav/23/23.14.20.dav": "nvr/000", "nvr/2027-01-02/001/dav/23/23.14.20.dav": "nvr/001"},
        {"nvr/Cam1.20270102_231420.mp4": "Cam1", "nvr/Cam2.20270102_231420.mp4": "Cam2"},
        {
            "van/20270102_231420_NF.mp4": "van/F",
            "van/20270102_231520_EF.mp4": "van/F",
            "van/20270102_231420_NR.mp4": "van/R",
        },
        {
            "gate/01-20270102231420.mkv": "gate",
            "gate/02-20270102231520.mkv": "gate",
            "gate/alarm_1798931660.mp4": "gate",
        },
        {"ftp/cam-01-20270102231420.mp4": "cam-01", "ftp/cam-02-20270102231420.mp4": "cam-02"},
        {"a/gate_1798931660.mp4": "gate", "a/gate_out_1798931660.mp4": "gate_out", "a/out1798931660.mp4": "a"},
        {"hotel/2001/20270102231420.mp4": "2001", "hotel/2002/20270102231420.mp4": "2002"},
        {"gate/20270102231420.mp4": "mnt/gate", "x/gate/20270102231420.mp4": "x/gate"},
    ],
)
def test_assign_camera_names_several_paths_gives_shortest_unambiguous(expected):
    assert name_cameras(expected) == list(expected.values())


@pytest.mark.parametrize(
    "path_format",
    [
        "gate/%Y-%m-%d/%H-%M-%S",
        "gate/%Y%m%d/%H%M%S",
        "gate/%Y/%m/%d/Gate_00_%Y%m%d%H%M%S",
        "gate/%Y-%m-%d/001/dav/%H/%H.%M.%S-%H.%M.59[R][0@0][0]",
        "gate/%Y%m%d%H/%MM%SS",
        "gate/%Y%m%d%p/gate%Y%m%d-%H%M%S",
        "gate/%y/%m/%d/%H/%M/%S/%S-video",
        "gate/%y%m%d_%H%M%S_0%M_FH",
        "gate/%Y-%m-%d %I.%M.%S %p",
        "gate/%d.%m.%Y %H-%M-%S",
        "gate/%d.%m.%Y_%H%M%S",
        "gate/%b %d, %Y %H.%M.%S",
        "gate/Cam - %m-%d-%Y, %I.%M.%S%p",
    ],
)
def test_parse_path_random_times_gives_one_camera_and_each_time(path_format):
    generator = random.Random(0)
    starts = [datetime(2020, 1, 1) + timedelta(seconds=generator.randrange(10 * 365 * 86400)) for _ in range(500)]
    results = [parse_path(f"/mnt/{start:{path_format}}.mp4") for start in starts]
    assert [result.time for result in results] == starts
    assert len({result.camera_id for result in results}) == 1


def test_parse_path_random_text_never_raises():
    generator = random.Random(0)
    pieces = [
        "2027",
        "01",
        "1",
        "31",
        "99",
        "00",
        "23",
        "1798931660",
        "-",
        "_",
        ".",
        "/",
        " ",
        "T",
        "+",
        "PM",
        "rec",
        "é",
    ]
    for _ in range(5000):
        path = "/" + "".join(generator.choices(pieces, k=generator.randint(1, 16)))
        assert "//" in parse_path(path).camera_id
