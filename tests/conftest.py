import signal
from pathlib import Path

import pytest
from hypothesis import settings

# Compiling a kernel can take seconds, and a failure must repeat on every machine.
settings.register_profile("seeded", deadline=None, derandomize=True, max_examples=40)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and the tests of Ctrl-C would then hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _private_cache():
    """Keep the compiled code of the tests' simulators out of the user's own cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(Path(__file__).parents[1] / ".pytest_cache" / "home"))
        yield


@pytest.fixture
def public_data():
    """The folder of public model files that is kept beside the project, when there is one."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data files are not here")
    return folder


@pytest.fixture
def write(tmp_path):
    """Save text or bytes exactly as given, and return the path."""

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
