"""Keeps Ray off the network. Ray has settings for only a part of that, so all that we take from its
private modules is in this file."""

from __future__ import annotations

import ipaddress
import os
import socket
from typing import Any
from unittest.mock import patch

import ray
from grpc.aio._server import Server  # type: ignore[import-untyped]
from ray import serve
from ray._private import ray_constants
from ray._private.node import Node
from ray.serve.context import _get_global_client


def start_local(port: int = 8000, **options: Any) -> None:
    """Starts Ray and its HTTP proxy for this machine alone. `options` go to `ray.init`.

    Unlike a Ray that starts by itself, it listens only on the loopback interface, reports no usage
    and does not ask the clouds' metadata addresses where it runs.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Despite its name, this makes Ray take the loopback address on any system. Ray has read it in
    # this process already, and the processes that it starts will read it again.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Some versions take an NPU for a TPU, and then ask Google's metadata address for its type.
    options["resources"] = {"TPU": 0, **options.get("resources", {})}
    # With no dashboard, the API server only collects usage statistics. It asks the metadata
    # addresses even when those are turned off.
    with patch.object(Node, "start_api_server"):
        ray.init(address="local", include_dashboard=False, **options)
    serve.start(http_options={"host": "127.0.0.1", "port": port})


def _is_loopback(host: str) -> bool:
    found = socket.getaddrinfo(host or None, 0, flags=socket.AI_PASSIVE)
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


def proxy_is_exposed() -> bool:
    """Whether Ray's HTTP proxy listens for other machines."""
    host = _get_global_client().http_config.host
    return host is not None and not _is_loopback(host)


def keep_replica_on_loopback() -> None:
    """Once a replica is made, Ray opens a gRPC port for it on all interfaces. If the node itself
    has a loopback address, this makes it take that one."""
    node = ray.util.get_node_ip_address()
    if not _is_loopback(node):
        return
    host = f"[{node}]" if ":" in node else node
    add_port = Server.add_insecure_port
    Server.add_insecure_port = lambda self, address: add_port(self, address.replace("[::]", host))
