"""The routes of `nybble serve` as a Ray Serve application. Needs `pip install "nybble[ray]"`."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from nybble import _core
from nybble.errors import InvalidArgumentError
from nybble.options import LoadOptions, StrPath, load_options, route_options

try:
    from ray import serve
    from starlette.requests import Request
    from starlette.responses import RedirectResponse, Response
except ImportError as error:
    raise ImportError('nybble.ray_serve needs Ray: pip install "nybble[ray]"') from error

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send
    from typing_extensions import Unpack

__all__ = ["application"]


def application(
    *models: StrPath,
    replicas: int | None = None,
    api_key: str | None = None,
    allowed_hosts: str | Sequence[str] | None = None,
    allowed_origins: str | Sequence[str] | None = None,
    max_requests: int | None = None,
    max_body_bytes: int | None = None,
    drop_old_turns: bool | None = None,
    truncate_texts: bool | None = None,
    deployment: Mapping[str, Any] | None = None,
    **options: Unpack[LoadOptions],
) -> serve.Application:
    """An application for `serve.run`, whose every replica loads `models` into engines of its own.

    The arguments are those of `nybble serve`. With `threads` a replica reserves so many of Ray's
    CPUs; without, it uses a whole machine. `deployment` goes to `serve.deployment`.
    """
    if not models:
        raise InvalidArgumentError("name at least one model to serve")
    settings = {
        "api_key": api_key or os.environ.get("NYBBLE_API_KEY"),
        "allowed_hosts": allowed_hosts,
        "allowed_origins": allowed_origins,
        "max_requests": max_requests,
        "max_body_bytes": max_body_bytes,
        "drop_old_turns": drop_old_turns,
        "truncate_texts": truncate_texts,
    }
    # A wrong option fails here, and not later on another machine.
    load_options(options)
    # Ray hands over more than a replica runs, so that the excess gets the routes' 429 and does
    # not wait in Ray's queue, which has no end.
    ongoing = 2 * route_options(settings).max_requests + 8
    chosen: dict[str, Any] = {"name": "Nybble", "max_ongoing_requests": ongoing}
    if replicas is not None:
        chosen["num_replicas"] = replicas
    if not (threads := options.get("threads")):
        chosen["max_replicas_per_node"] = 1
    chosen.update(deployment or {})
    chosen["ray_actor_options"] = {"num_cpus": threads or 1, **chosen.get("ray_actor_options", {})}
    names = [os.fspath(model) for model in models]
    replica = serve.deployment(**chosen)(_Replica)
    return replica.bind(names, options, settings, chosen["max_ongoing_requests"])


class _Replica:
    def __init__(
        self, models: list[str], options: LoadOptions, settings: dict[str, Any], ongoing: int
    ) -> None:
        guards = route_options(settings)
        self._routes = _core.Routes.load(models, load_options(options), guards)
        self._most_body_bytes = guards.max_body_bytes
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
        incoming = _core.HttpRequest(request.method, target, request.headers.raw)
        if (exchange := self._routes.screen(incoming)) is None:
            async for piece in request.stream():
                if incoming.add_body(piece) > self._most_body_bytes:
                    break  # enough for the routes to refuse it
            exchange = self._routes.open(incoming)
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
