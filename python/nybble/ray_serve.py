"""The routes of `nybble serve` as a Ray Serve application. Needs `pip install "nybble[ray]"`."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from nybble import _core
from nybble.errors import InvalidArgumentError
from nybble.options import LoadOptions, SamplingOptions, StrPath, load_options, route_options
from nybble.options import request as engine_request

try:
    from ray import serve
    from starlette.requests import Request
    from starlette.responses import RedirectResponse, Response
except ImportError as error:
    raise ImportError('nybble.ray_serve needs Ray: pip install "nybble[ray]"') from error

from nybble._ray_network import keep_replica_on_loopback, proxy_is_exposed, start_local

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send
    from typing_extensions import Unpack

__all__ = ["application", "start_local"]


def application(
    *models: StrPath,
    replicas: int | None = None,
    api_key: str | None = None,
    no_api_key: bool = False,
    allowed_hosts: str | Sequence[str] | None = None,
    allowed_origins: str | Sequence[str] | None = None,
    max_requests: int | None = None,
    max_body_bytes: int | None = None,
    max_request_memory: int | None = None,
    sampling: SamplingOptions | None = None,
    drop_old_turns: bool | None = None,
    truncate_texts: bool | None = None,
    deployment: Mapping[str, Any] | None = None,
    **options: Unpack[LoadOptions],
) -> serve.Application:
    """An application for `serve.run`, whose every replica loads `models` into engines of its own.

    The arguments are those of `nybble serve`. With `threads` a replica reserves so many of Ray's
    CPUs; without, it uses a whole machine. `deployment` goes to `serve.deployment`. If Ray's
    proxy serves other machines and there is no key, the replicas print one that is made here.
    """
    if not models:
        raise InvalidArgumentError("name at least one model to serve")
    if api_key and no_api_key:
        raise InvalidArgumentError("give api_key or no_api_key, not both")
    settings = {
        "api_key": None if no_api_key else api_key or os.environ.get("NYBBLE_API_KEY"),
        "allowed_hosts": allowed_hosts,
        "allowed_origins": allowed_origins,
        "max_requests": max_requests,
        "max_body_bytes": max_body_bytes,
        "max_request_memory": max_request_memory,
        "sampling": sampling,
        "drop_old_turns": drop_old_turns,
        "truncate_texts": truncate_texts,
    }
    # A wrong option fails here, and not later on another machine.
    load_options(options)
    # Ray hands over more than a replica runs, so that the excess gets the routes' 429 and does
    # not wait in Ray's queue, which has no end.
    ongoing = 2 * _route_options(settings).max_requests + 8
    chosen: dict[str, Any] = {"name": "Nybble", "max_ongoing_requests": ongoing}
    if replicas is not None:
        chosen["num_replicas"] = replicas
    if not (threads := options.get("threads")):
        chosen["max_replicas_per_node"] = 1
    chosen.update(deployment or {})
    chosen["ray_actor_options"] = {"num_cpus": threads or 1, **chosen.get("ray_actor_options", {})}
    names = [os.fspath(model) for model in models]
    replica = serve.deployment(**chosen)(_Replica)
    # Only a running replica can tell where the proxy listens, and all must have the same key.
    spare_key = None if no_api_key or settings["api_key"] else _core.new_api_key()
    return replica.bind(names, options, settings, chosen["max_ongoing_requests"], spare_key)


def _route_options(settings: Mapping[str, Any]) -> _core.RouteOptions:
    sampling: Any = settings["sampling"] or {}
    if unknown := sampling.keys() - SamplingOptions.__annotations__.keys():
        known = ", ".join(SamplingOptions.__annotations__)
        raise TypeError(f"sampling has no option {min(unknown)!r}; its options are {known}")
    return route_options({**settings, "sampling": engine_request([], sampling).sampling})


class _Replica:
    def __init__(
        self,
        models: list[str],
        options: LoadOptions,
        settings: dict[str, Any],
        ongoing: int,
        spare_key: str | None,
    ) -> None:
        keep_replica_on_loopback()
        guards = _route_options(settings)
        if spare_key and proxy_is_exposed():
            guards.api_key = spare_key
            print(f"API key: {spare_key}", file=sys.stderr, flush=True)
        self._routes = _core.Routes.load(models, load_options(options), guards)
        # An exchange blocks while it waits for tokens, so each needs a thread.
        self._threads = ThreadPoolExecutor(ongoing, "nybble-exchange")
        self._name = serve.get_replica_context().replica_id.unique_id

    async def __call__(self, request: Request) -> Response:
        scope = request.scope
        target = scope["raw_path"].removeprefix(scope["root_path"].encode())
        if not target:  # the chat page's addresses are relative to its own
            return RedirectResponse(scope["root_path"] + "/")
        if scope["query_string"]:
            target += b"?" + scope["query_string"]
        exchange = self._routes.open(request.method, target, request.headers.raw)
        try:
            if exchange.admit():
                async for piece in request.stream():
                    if not exchange.add_body(piece):
                        break
        except BaseException:  # the client left, and its part of the budget is free at once
            exchange.close()
            raise
        return _Relay(exchange, self._threads, self._name)


class _Relay(Response):
    """Sends an exchange's response. Ray cancels this when the client leaves."""

    def __init__(self, exchange: _core.Exchange, threads: Executor, replica: str) -> None:
        super().__init__()
        self._exchange = exchange
        self._threads = threads
        self._replica = replica

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        run = asyncio.get_running_loop().run_in_executor
        try:
            status, given, streamed = await run(self._threads, self._exchange.head)
            headers = [(name.lower(), value) for name, value in given]
            headers.append((b"x-nybble-replica", self._replica.encode()))
            start = {"type": "http.response.start", "status": status, "headers": headers}
            if streamed:
                await send(start)
                while (piece := await run(self._threads, self._exchange.read)) is not None:
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
                last = b""
            else:
                if last := self._exchange.read() or b"":
                    headers.append((b"content-length", str(len(last)).encode()))
                await send(start)
            await send({"type": "http.response.body", "body": last})
        finally:
            self._exchange.close()
