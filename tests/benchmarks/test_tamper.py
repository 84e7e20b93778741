"""Tamper events on the shared cameras with a change from second 20 on. Image statistics do not depend on the model."""

import shutil
import subprocess

import pytest

from vadscore import Scorer, find_events

FROM_20_S = "enable='gte(t,20)'"
CASES = {
    "covered": ("highway", f"drawbox=c=0x403020:t=fill:{FROM_20_S},noise=alls=6:allf=t"),
    "dark": ("highway", f"drawbox=c=black:t=fill:{FROM_20_S}"),
    "blurred": ("highway", f"gblur=sigma=7:{FROM_20_S}"),
    "moved": ("highway", "crop=200:150:'if(gte(t,20),120,0)':'if(gte(t,20),0,90)'"),
    "dimmed": ("lobby", f"eq=brightness=-0.15:contrast=0.7:{FROM_20_S}"),
    "infrared": ("lobby", f"eq=saturation=0:gamma=1.3:{FROM_20_S}"),
}
HARMLESS = ("dimmed", "infrared")


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg on PATH")
@pytest.mark.parametrize("name", CASES)
def test_tamper_alerts_within_ten_seconds_unless_harmless(shared, tiny_siglip, tmp_path, name):
    camera, video_filter = CASES[name]
    source = shared / "scenes" / "ordinary" / f"{camera}.mp4"
    arguments = [
        "-v",
        "error",
        "-i",
        source,
        "-t",
        "30",
        "-vf",
        video_filter,
        "-preset",
        "ultrafast",
        tmp_path / "a.mp4",
    ]
    subprocess.run(["ffmpeg", *arguments], check=True)
    for fast in False, True:
        run = tmp_path / f"fast-{fast}"
        Scorer(tiny_siglip).score_into(run, tmp_path / "a.mp4", fast)
        events = [(event.label, event.start_s) for event in find_events(run, type="tamper")]
        assert events == ([] if name in HARMLESS else [(name, pytest.approx(20, abs=0.6))])
