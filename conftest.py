"""The whole run shares one temporary cache of machine code, and leaves the user's alone."""

import os
import tempfile


def pytest_configure(config):
    # The workers of pytest-xdist inherit the folder.
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="tracer-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["TRACER_CACHE_DIR"] = os.environ.get("TRACER_TEST_STORED") or folder.name
        os.environ.pop("TRACER_CACHE_MB", None)
