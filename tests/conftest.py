import os
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

os.environ["MPLBACKEND"] = "agg"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the tests themselves run side by side

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def data_folder():
    """The public data sets, which are not part of the project."""
    folder = Path(os.environ.get("ENKAL_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no data at {folder}; set ENKAL_DATA to their folder")
    return folder


@pytest.fixture
def peak_bytes():
    def measure(job):
        tracemalloc.start()
        try:
            job()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure
