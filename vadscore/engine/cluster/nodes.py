"""Connecting to Ray, and planning the workers for its nodes."""

import logging
import math
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from vadscore.engine.scoring.settings import Settings
from vadscore.errors import NotFoundError, UsageError, VadscoreError, require_extra


def plan_workers(
    nodes: Sequence[dict[str, float]], settings: Settings, requested_count: int | None
) -> tuple[int, dict[str, float]]:
    """Return the number of workers to start, and the resources that each reserves, from the resources of `nodes`."""
    if not settings.needs_cpu and (gpu_nodes := [node for node in nodes if node.get("GPU", 0) >= 1]):
        gpu_count = sum(int(node["GPU"]) for node in gpu_nodes)
        if requested_count is not None and requested_count > gpu_count:
            raise UsageError(f"the Ray cluster has {gpu_count} GPUs, too few for {requested_count} workers")
        cpus_per_worker = min(node.get("CPU", 0) // node["GPU"] for node in gpu_nodes)
        return requested_count or gpu_count, {"num_gpus": 1, "num_cpus": min(cpus_per_worker, 8)}
    if settings.device == "cuda":
        raise NotFoundError("the Ray cluster has no GPU")
    if not (core_counts := [node["CPU"] for node in nodes if node.get("CPU")]):
        raise NotFoundError("the Ray cluster has no node that offers CPUs")
    worker_count = requested_count or len(core_counts)
    cpus_per_worker = min(core_counts) / math.ceil(worker_count / len(core_counts))
    return worker_count, {
        "num_gpus": 0,
        "num_cpus": math.floor(cpus_per_worker) or math.floor(cpus_per_worker * 1000) / 1000,
    }


@contextmanager
def connect_to_ray(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected to `address` unless this process already has a connection."""
    require_extra("ray", "--ray, on every machine,")
    import ray

    if ray.is_initialized():
        yield ray
        return
    logging_options = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == "local":
            with restrict_to_loopback():
                ray.init("local", include_dashboard=False, **logging_options)
        else:
            _require_reachable(address)
            ray.init(address, **logging_options)
    except AttributeError as error:  # `restrict_to_loopback` replaces private names of Ray.
        raise VadscoreError(
            f"--ray local cannot keep Ray {ray.__version__} off the network ({error}); "
            "install ray==2.61.*, or start a cluster yourself and name its address"
        ) from error
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise VadscoreError(f"cannot connect to Ray at {address}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


@contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """Keep a Ray cluster that starts in this block off the network.

    By default Ray accepts work from the whole network, and its API server queries cloud metadata services even with
    the dashboard and usage statistics off. The environment variables below are its public settings. It reads two of
    its settings on import, which a program may already have done, and has none for the API server.
    """
    environment = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # By default Ray's workers run at a lower priority than a scorer without Ray does.
    environment["RAY_worker_niceness"] = os.environ.get("RAY_worker_niceness", "0")  # noqa: SIM112
    from ray._private import node, ray_constants

    private_overrides = [
        (ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Under `uv run` Ray would copy the working directory, videos included, for its workers.
        (ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        (node.Node, "start_api_server", lambda *_, **__: None),
    ]
    with ExitStack() as restore:
        for name, value in environment.items():
            if name in os.environ:
                restore.callback(os.environ.update, {name: os.environ[name]})
            else:
                restore.callback(os.environ.pop, name)
            os.environ[name] = value
        for owner, name, replacement in private_overrides:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        yield


def _require_reachable(address: str) -> None:
    """Fail within seconds, because Ray retries a wrong `address` for minutes."""
    host, _, port = address.rpartition(":")
    if address != "auto":
        if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
            raise UsageError(f"--ray takes local, auto or the head's HOST:PORT, got {address!r}")
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
