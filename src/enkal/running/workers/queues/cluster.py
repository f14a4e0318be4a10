"""Starting the scheduler and its jobs, and leaving nothing of them behind."""

import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
import distributed

from enkal.running.workers.pools import QueueCluster
from enkal.running.workers.queues.keeper import Keeper
from enkal.running.workers.queues.scripts import JobSettings
from enkal.running.workers.queues.servers import Scheduler

_KEYS = ".keys-"
_NO_BACKLOG = {"distributed.scheduler.worker-saturation": 1.0}
"""Dask would promise a busy worker its next run, for which another may be free sooner."""


@contextmanager
def jobs_in_queue(settings: JobSettings, count: int, store: Path) -> Iterator[QueueCluster]:
    """Whoever can reach Dask can run code as its owner, so it speaks only to holders of keys that are made here."""
    security = distributed.Security.temporary()
    options = {
        "protocol": "tls",
        "security": security,
        "interface": settings.option("interface"),
        "dashboard": False,
        "allowed_failures": sys.maxsize,  # the end of a job says nothing about the runs that it was making
    }
    settings.logs.mkdir(parents=True, exist_ok=True)
    for stale in store.glob(f"{_KEYS}*"):  # from a study that was killed. Without them its jobs end when they start
        stale.unlink()
    with ExitStack() as stack:
        keys = stack.enter_context(tempfile.NamedTemporaryFile("w", prefix=_KEYS, dir=store))  # only its owner reads it
        print(security.tls_worker_key, security.tls_worker_cert, sep="", file=keys, flush=True)
        with dask.config.set(_NO_BACKLOG):
            scheduler = {"cls": Scheduler, "options": options}
            cluster = distributed.SpecCluster(scheduler=scheduler, security=security, silence_logs=logging.ERROR)
        stack.enter_context(cluster)
        client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        keeper = stack.enter_context(Keeper(settings, count, cluster.scheduler, keys.name))
        yield QueueCluster(client, keeper.failure)
