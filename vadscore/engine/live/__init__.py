"""Live cameras: many streams share one model, and their scores are added to a run as they arrive."""

from vadscore.engine.live.foreground import watch
from vadscore.engine.live.settings import WatchSettings
from vadscore.engine.live.status import CameraStatus, WatchResult
from vadscore.engine.live.watcher import Watcher
from vadscore.events.alerts import Alert
from vadscore.store.gaps import Gap, read_gaps

__all__ = ["Alert", "CameraStatus", "Gap", "WatchResult", "WatchSettings", "Watcher", "read_gaps", "watch"]
