import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from fmpose import files


def pytest_configure(config):
    """Set `FMPOSE_CACHE` to a temporary directory for the suite and its subprocesses."""
    cache_directory, patch = Path(tempfile.mkdtemp(prefix="fmpose-tests-")), pytest.MonkeyPatch()
    for model_path in files.get_cache_directory().glob("*.tflite"):  # avoids downloading the detector again
        shutil.copy(model_path, cache_directory)
    patch.setenv("FMPOSE_CACHE", os.fspath(cache_directory))
    config.add_cleanup(lambda: shutil.rmtree(cache_directory, ignore_errors=True))
    config.add_cleanup(patch.undo)


@pytest.fixture(scope="session")
def make_random_model():
    """A factory of models with all weights random: a zero-initialised layer would mask the layers before it."""
    from fmpose.training.runs import build_probe_model

    def build_model(config):
        with build_probe_model(config) as model:
            return model.eval()

    return build_model


@pytest.fixture
def limit_file_size():
    """A context manager in which writing a file beyond `byte_count` bytes fails, as on a full disk."""
    resource = pytest.importorskip("resource")

    @contextmanager
    def set_limit(byte_count):
        original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original_limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)

    return set_limit
