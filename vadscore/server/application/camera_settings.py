"""Reading and editing a camera's zones, ignored regions, rules, phrases and alert types."""

import shutil
import threading
from pathlib import Path
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict

from vadscore.errors import ConflictError, NotFoundError, VadscoreError
from vadscore.server.dependencies import ServiceDependency
from vadscore.server.schemas import Number, Text
from vadscore.server.service import Service
from vadscore.store.files import atomic_write
from vadscore.store.metadata import METADATA_FILE, DetectorMetadata, read_metadata
from vadscore.store.records import Video
from vadscore.store.site import CameraConfig, get_camera_key, list_camera_selectors, merge_camera_configs, merge_sites
from vadscore.store.site_editing import update_site_file
from vadscore.store.site_rules import SOURCE_TYPES

router = APIRouter(prefix="/api/cameras", tags=["cameras"])
_edit_lock = threading.Lock()


class CameraSettings(BaseModel):
    """Keys of the camera's table in the site file. A request changes only those that it contains."""

    model_config = ConfigDict(extra="forbid")

    zones: dict[Text, list[tuple[Number, Number]]] = {}
    ignore: list[tuple[Number, Number, Number, Number]] = []
    rules: list[dict[Text, Text | int | Number]] = []
    ask: list[Text] = []
    alerts: list[Text] = []


def read_optional_metadata(run_directory: Path) -> DetectorMetadata | None:
    """Return None until the server has created the run."""
    return read_metadata(run_directory) if (run_directory / METADATA_FILE).is_file() else None


def read_effective_site(service: Service) -> tuple[CameraConfig, ...]:
    metadata = read_optional_metadata(service.run_directory)
    return merge_sites(metadata.cameras if metadata else (), service.site)


def map_camera_keys(service: Service, videos: list[Video]) -> dict[str, str]:
    """Map the name of each watched or recorded camera to the key by which site tables match it."""
    keys = {config.name: config.name for config in service.site if config.url}
    return keys | {video.camera_name: get_camera_key(video) for video in videos if video.camera_name}


@router.get("/settings")
def get_camera_settings(service: ServiceDependency, camera: str) -> CameraSettings:
    """The settings in effect, including those inherited from the table of the camera's directory."""
    key = _find_camera_key(service, camera)
    config = merge_camera_configs(read_effective_site(service), key) or CameraConfig(camera)
    alerts = SOURCE_TYPES if config.alerts is None else config.alerts
    values = {"zones": config.zones, "ignore": config.ignore, "ask": config.ask, "alerts": alerts}
    return CameraSettings.model_validate(values | {"rules": [rule.to_dict() for rule in config.rules]})


@router.patch("/settings")
def update_camera_settings(service: ServiceDependency, camera: str, body: CameraSettings) -> CameraSettings:
    """Write the changes to the site file and apply them. If they cannot be applied, the file is restored."""
    key = _find_camera_key(service, camera)
    site_path = service.settings.site
    assert site_path, "ServerSettings has a default"
    with _edit_lock:
        table_name = _select_table(service, camera, key)
        _apply_changes(service, site_path, table_name, body.model_dump(exclude_unset=True))
    return get_camera_settings(service, camera)


def _find_camera_key(service: Service, camera: str) -> str:
    if (key := map_camera_keys(service, service.library.list_videos()).get(camera)) is None:
        raise NotFoundError(f"no camera is named {camera!r}")
    return key


def _select_table(service: Service, camera: str, key: str) -> str:
    """Return the most specific of the camera's own name and the tables that cover it, since that one takes effect."""
    config = merge_camera_configs(read_effective_site(service), key)
    selectors = list_camera_selectors(key)
    if config is None or (camera in selectors and selectors.index(camera) < selectors.index(config.name)):
        return camera
    if config.is_stored and config.site_file != str(Path(service.settings.site or "").resolve()):
        # A new table would replace the stored one, with its time zone and file patterns.
        raise ConflictError(f"camera {camera} is configured by another site file; start the server with that file")
    return config.name


def _apply_changes(service: Service, site_path: Path, table_name: str, changes: dict[str, Any]) -> None:
    target = site_path.resolve()
    original = target.read_bytes() if target.exists() else None
    update_site_file(site_path, table_name, changes)
    try:
        service.reload_site()
    except VadscoreError:
        if original is None:
            target.unlink()
        else:
            with atomic_write(target) as file:
                shutil.copymode(target, file.name)  # The file may contain camera passwords.
                file.write(original)
        service.reload_site()
        raise
