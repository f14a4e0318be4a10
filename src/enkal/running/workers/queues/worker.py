"""What a job runs: one Dask worker, whose threads each wait for a run in a process of its own."""

import os
import sys

from distributed.cli import dask_worker

from enkal.programs.process import end_tree


def main(keys: str, *arguments: str) -> None:
    """`keys` is the study's key file, and the rest is for Dask's own command."""
    if not os.path.exists(keys):
        sys.exit(f"There is no {keys}. The study has ended, or this node does not share its files.")
    tls = ["--tls-ca-file", keys, "--tls-cert", keys, "--tls-key", keys]
    alone = ["--no-nanny", "--no-dashboard", "--worker-class", "enkal.running.workers.queues.servers.Worker"]
    try:
        dask_worker.main([*arguments, *tls, *alone])
    finally:  # programs have sessions of their own, in which not every scheduler would find them
        end_tree(os.getpid(), children_only=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
