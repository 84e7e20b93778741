"""The types of the API's requests and responses."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Text = Annotated[str, Field(max_length=1000)]
Number = Annotated[float, Field(allow_inf_nan=False)]


class ErrorBody(BaseModel):
    detail: str


class UnitScore(BaseModel):
    start: int
    end: int
    start_s: float
    end_s: float
    score: float
    label: str | None


class ScoreBody(BaseModel):
    units: list[UnitScore]
    error: str | None = Field(None, description="Present only if scoring failed after the response had begun.")


class EventQuery(BaseModel):
    """The options of `vadscore events`, except those that name a path."""

    model_config = ConfigDict(extra="forbid")

    top: int | None = Field(None, ge=1, le=100_000)
    threshold: Number | None = None
    merge: Number | None = None
    readout: Literal["prob", "gen"] | None = None
    select: Text | None = None
    ask: Text | None = None
    like: Text | None = Field(None, description="The id of an event whose picture is searched for.")
    like_camera: Text | None = Field(None, description="A camera whose newest picture is searched for.")
    camera: list[Text] = []
    since: Text | None = None
    until: Text | None = None
    between: Text | None = None
    type: list[Literal["incident", "object", "unusual", "tamper", "offline"]] = []
    object: Text | None = None
    zone: Text | None = None
    min_duration: Number | None = None
    alerts: bool = Field(False, description="The events of all sources that raise an alert.")
    mark: Literal["true", "false", "none"] | None = None
    order: Literal["score", "time"] = Field("score", description="The highest or the newest first.")
    offset: int = Field(0, ge=0)
    limit: int | None = Field(None, ge=1)


class EventBody(BaseModel):
    """The object that `vadscore events --json` prints."""

    model_config = ConfigDict(extra="allow")

    id: str
    source_type: str
    rank: int | None
    video: str
    camera: str | None
    label: str | None
    score: float
    start: int
    end: int
    start_s: float
    end_s: float
    peak_s: float
    time: str | None
    mark: Literal["true", "false"] | None


class MarkBody(BaseModel):
    mark: Literal["true", "false"] | None


class CameraBody(BaseModel):
    state: Literal["connecting", "online", "offline", "stopped", "recorded"]
    failure_reason: str = ""
    last_unit_time: datetime | None = None
    timezone: str | None = None
    open_questions: list[str] = []
    scored_count: int = 0
    interpolated_count: int = 0
    skipped_count: int = 0
    event_count: int = 0


class HealthBody(BaseModel):
    ready: bool


class StatusBody(HealthBody):
    detail: str
    site_error: str | None
    model: str | None
    run: str
    version: str
