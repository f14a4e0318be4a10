"""Dask's scheduler and worker without their web servers, which would answer anyone."""

from typing import Any

import distributed


class _WithoutWebServer:
    http_server: Any

    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Dask has no setting for this, and needs the server to exist. It is stopped before it can accept anybody."""
        super().start_http_server([], "127.0.0.1:0")  # type: ignore[misc]
        self.http_server.stop()


class Scheduler(_WithoutWebServer, distributed.Scheduler):  # type: ignore[misc]
    pass


class Worker(_WithoutWebServer, distributed.Worker):  # type: ignore[misc]
    pass
