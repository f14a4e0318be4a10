"""Dask's scheduler and worker without their web servers, which would answer anyone."""

import os
import signal
from typing import Any

import distributed

from enkal.programs.process import end_tree


class _WithoutWebServer:
    http_server: Any

    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Dask has no setting for this, and needs the server to exist. It is stopped before it can accept anybody."""
        super().start_http_server([], "127.0.0.1:0")  # type: ignore[misc]
        self.http_server.stop()


class Scheduler(_WithoutWebServer, distributed.Scheduler):  # type: ignore[misc]
    pass


class Worker(_WithoutWebServer, distributed.Worker):  # type: ignore[misc]
    async def start_unsafe(self) -> Any:
        # By now Dask has set its own handler, which hangs for ever if the signal comes while the worker is closing.
        signal.signal(signal.SIGTERM, _end_at_once)
        return await super().start_unsafe()


def _end_at_once(number: int, _: Any) -> None:
    end_tree(os.getpid(), children_only=True)
    os._exit(128 + number)
