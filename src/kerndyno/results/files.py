"""Reading and writing the versioned JSON files, and writing any file whole or not at all."""

import json
import uuid
from pathlib import Path
from typing import Any

from kerndyno.spec.errors import Error


def write_whole(path: Path, text: str) -> None:
    """Replace `path` in one step, so that a failure leaves the old file as it was."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_text(text, encoding="utf-8")
            return
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}. Choose another place for it.") from None


def read_versioned(path: Path, kind: str, key: str, newest: int) -> dict[str, Any]:
    """A JSON object with a `format` up to `newest`. `key` is the member that tells this `kind` of file from others."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check its path.") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is cut short or is not JSON ({error}). Write the {kind} again.") from None
    if not isinstance(document, dict) or key not in document or type(document.get("format")) is not int:
        raise Error(f"{path} is not a kerndyno {kind}: it lacks 'format' or {key!r}. Check its path.")
    if document["format"] > newest:
        raise Error(f"{path} has format {document['format']}, and this version reads up to {newest}. Upgrade kerndyno.")
    return document
