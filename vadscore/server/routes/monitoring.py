"""Health, status and Prometheus metrics."""

import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vadscore.server.dependencies import ServiceDependency
from vadscore.server.schemas import HealthBody, StatusBody
from vadscore.server.service import Service

router = APIRouter(tags=["monitoring"])


@router.get("/health", responses={503: {"model": HealthBody}}, openapi_extra={"security": []})
async def get_health(service: ServiceDependency, response: Response) -> HealthBody:
    """200 once the server can score, else 503. It needs no token."""
    is_ready = service.watcher is not None
    response.status_code = 200 if is_ready else 503
    return HealthBody(ready=is_ready)


@router.get("/api/status")
def get_status(service: ServiceDependency) -> StatusBody:
    return StatusBody(
        ready=service.watcher is not None,
        detail=service.status_detail,
        site_error=service.site_error,
        model=Path(service.scorer.runtime_config.checkpoint.name).name if service.scorer else None,
        run=service.run_directory.resolve().name,
        version=version("vadscore"),
    )


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)


def create_registry(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_ServiceCollector(service))
    return registry


class _ServiceCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        watcher = service.watcher
        queue_length = service.scorer.scheduler.queue_length if service.scorer else 0
        yield GaugeMetricFamily("vadscore_ready", "Whether the server can score.", watcher is not None)
        yield GaugeMetricFamily("vadscore_queue_length", "Work items that wait for the model.", queue_length)
        units = CounterMetricFamily("vadscore_units", "Units that got a score.", labels=["source"])
        skipped = CounterMetricFamily("vadscore_skipped_units", "Units skipped under overload.", labels=["camera"])
        events = CounterMetricFamily("vadscore_events", "Events that began.", labels=["camera"])
        online = GaugeMetricFamily("vadscore_camera_online", "Whether the camera sends frames.", labels=["camera"])
        lag = GaugeMetricFamily("vadscore_camera_lag_seconds", "The age of the newest scored unit.", labels=["camera"])
        undelivered = GaugeMetricFamily(
            "vadscore_undelivered_alerts", "Alerts that a destination has not accepted.", labels=["destination"]
        )
        live_unit_count = 0
        for name, status in watcher.get_camera_states().items() if watcher else ():
            live_unit_count += status.scored_count + status.interpolated_count
            skipped.add_metric([name], status.skipped_count)
            events.add_metric([name], status.event_count)
            online.add_metric([name], status.state == "online")
            if status.last_unit_time is not None:
                lag.add_metric([name], max(time.time() - status.last_unit_time, 0))
        units.add_metric(["live"], live_unit_count)
        for source in "file", "upload":
            units.add_metric([source], service.unit_counts[source])
        for destination, alert_count in watcher.count_undelivered_alerts().items() if watcher else ():
            undelivered.add_metric([destination], alert_count)
        yield from (units, skipped, events, online, lag, undelivered)


class LatencyMiddleware:
    """Measures the time to the start of each response, by route."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._histogram = Histogram(
            "vadscore_request_seconds", "The time to the start of a response.", ["route", "status"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()

        async def send_and_measure(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")  # The raw path would make labels unbounded.
                self._histogram.labels(route, message["status"]).observe(time.perf_counter() - start_time)
            await send(message)

        await self._app(scope, receive, send_and_measure)
