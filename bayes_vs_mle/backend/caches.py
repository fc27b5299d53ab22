"""Adapter: where PyTensor keeps compiled code, when its own folder is read-only."""

import atexit
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from pytensor import config


@cache
def ensure_compile_folder() -> None:
    """PyTensor compiles nothing unless it can write, so lend it a folder if its own will not do."""
    try:
        config.base_compiledir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=config.base_compiledir).close()
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="bayes-vs-mle-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        # The public setting is fixed at import. Without this one, only scans fail to compile.
        with suppress(AttributeError, KeyError):
            config._config_var_dict["base_compiledir"].val = folder
