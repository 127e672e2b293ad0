"""Writing files whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nearsight.core.errors import InputError


@contextmanager
def written_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft path with the same suffix, which replaces `path` if the block succeeds.

    As with `open`, a symbolic link is followed, and a file keeps its owner and its mode.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{secrets.token_hex(4)}{target.suffix}")
    try:
        if (exists := target.exists()) and not target.is_file():
            raise InputError(f"cannot write {path}: it is not an ordinary file")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            # The draft of a private file must be private too.
            draft.touch(0o600 if exists else 0o666)
            yield draft
            if exists:
                with suppress(PermissionError):
                    os.chown(draft, target.stat().st_uid, target.stat().st_gid)
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
