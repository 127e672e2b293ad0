"""Every plot. Matplotlib is slow to load, so these modules are imported only in order to draw."""

import os
from importlib.util import find_spec

# Jupyter names its backend to every child process, and Matplotlib will not load if it is absent.
if "inline" in os.environ.get("MPLBACKEND", "") and not find_spec("matplotlib_inline"):
    from unittest.mock import patch

    with patch.dict(os.environ, MPLBACKEND="agg"):
        import matplotlib  # noqa: F401
