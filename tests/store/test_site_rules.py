"""Zones, rules, alerts and rotation in a site file, and writing them back."""

import json

import pytest

from vadscore.errors import UsageError
from vadscore.store.site import CameraConfig, merge_camera_configs, read_site
from vadscore.store.site_editing import update_site_file
from vadscore.store.site_rules import Rule

SITE = """# the north side
[gate]
url = "rtsp://me:s3cr3t@host/"  # main stream
rotate = 180
zones.drive = [[0.1, 0.5], [0.6, 0.5], [0.7, 1.0], [0.0, 1.0]]
alerts = ["incident", "unusual"]

[[gate.rules]]
object = "person"
zone = "drive"
between = "22:00-06:00"
min_duration = 10

["gate/ch02"]
alerts = []
rules = [{ask = "a van", zone = "drive"}]
"""
TRIANGLE = [[0, 0], [1, 0], [1, 1]]


@pytest.fixture
def site_path(tmp_path):
    (path := tmp_path / "site.toml").write_text(SITE)
    return path


def test_read_site_parses_keys_that_survive_storing(site_path):
    gate, _ = site = read_site(site_path)
    assert (gate.rotate, gate.alerts, gate.zones["drive"][2]) == (180, ("incident", "unusual"), (0.7, 1.0))
    assert gate.rules == (Rule("person", zone="drive", between="22:00-06:00", min_duration=10),)
    assert CameraConfig.from_dict(json.loads(json.dumps(gate.to_dict()))) == gate
    channel = merge_camera_configs(site, "/mnt/gate//ch02")
    assert (channel.rotate, channel.alerts, channel.zones, channel.rules[0].ask) == (180, (), gate.zones, "a van")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rotate = 45", "rotate must be 0, 90"),
        ("zones.a = [[0, 0], [1, 1]]", "zone a must be from 3"),
        ("zones.a = [[0, 0], [0.5, 0.5], [1, 1]]", "not on one line"),
        ("zones.a = [[0, 0], [640, 0], [640, 480]]", "fractions of the frame"),
        ("zones = [[0, 0], [1, 0], [1, 1]]", "zones.drive"),
        ('alerts = ["motion"]', "unknown alert type 'motion'"),
        ('rules = "person"', "rules must be tables"),
        ('rules = [{object = "car"}]', "unknown object 'car'"),
        ('rules = [{zone = "a"}]', "either object or ask"),
        ('rules = [{object = "person", zone = "a"}]', "undefined zone 'a'"),
        ('rules = [{object = "person", between = "22-6"}]', "between must be two"),
        ('rules = [{object = "person", min_duration = -1}]', "min_duration must be"),
        ('rules = [{object = "person", during = 1}]', "unknown rule key"),
    ],
)
def test_read_site_invalid_value_names_camera_and_cause(site_path, text, message):
    site_path.write_text(f"[gate]\n{text}")
    with pytest.raises(UsageError, match=f"camera gate: .*{message}"):
        read_site(site_path)


def test_update_site_file_keeps_comments_url_and_mode(site_path):
    site_path.chmod(0o600)
    rules = [{"object": "animal", "zone": "drive", "between": None}, {"ask": 'a "van"\n[x]'}]
    changes = {"zones": {"drive": TRIANGLE, "side path": TRIANGLE}, "rules": rules, "rotate": None, "threshold": 0.5}
    update_site_file(site_path, "gate", changes)
    site = update_site_file(site_path, "shop/cam1", {"zones": {"door": TRIANGLE}, "ask": ["a fox"]})
    assert site == read_site(site_path)
    gate, channel, shop = site
    assert (list(gate.zones), gate.rotate, gate.threshold) == (["drive", "side path"], None, 0.5)
    assert gate.rules == (Rule("animal", zone="drive"), Rule(ask='a "van"\n[x]'))
    assert (channel.alerts, shop.name, shop.ask) == ((), "shop/cam1", ("a fox",))
    assert all(text in site_path.read_text() for text in ("# the north side", 's3cr3t@host/"  # main stream'))
    assert site_path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("changes", [{"zones": None}, {"rotate": "up"}, {"url": "rtsp://other/"}, {"ask": [None]}])
def test_update_site_file_invalid_change_leaves_file_unchanged(site_path, changes):
    with pytest.raises(UsageError):
        update_site_file(site_path, "gate", changes)
    assert site_path.read_text() == SITE


def test_update_site_file_missing_file_is_created(tmp_path):
    (gate,) = update_site_file(tmp_path / "site.toml", "gate", {"rules": [{"object": "person"}]})
    assert gate.rules == (Rule("person"),)
