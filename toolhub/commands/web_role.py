"""A web process."""

import socket
from argparse import Namespace
from types import FrameType

import uvicorn
import uvloop
from django.urls import get_resolver
from starlette.types import ASGIApp

from toolhub.asgi import open_application
from toolhub.commands.roles import check_database_if_reachable, configure_garbage_collector
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.runtime.runtime import Runtime


def run_web_process(arguments: Namespace) -> None:
    check_database_if_reachable()
    # Load the URL configuration eagerly, so that the first page view does not block concurrent calls.
    get_resolver().check()
    configure_garbage_collector()
    uvloop.run(_serve_requests(socket.socket(fileno=arguments.descriptor)))


class _Server(uvicorn.Server):
    runtime: Runtime

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.runtime.begin_shutdown()
        await super().shutdown(sockets)
        await self.runtime.stop()


async def _serve_requests(listener: socket.socket) -> None:
    runtime = Runtime()
    async with open_application(Pipeline(runtime, in_worker=False)) as routes:
        await runtime.start()
        server = _Server(_build_server_config(routes))
        server.runtime = runtime
        await server.serve([listener])


def _build_server_config(routes: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        routes,
        interface="asgi3",
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=60,
    )
