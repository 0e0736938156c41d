"""Reading all of a small file that the user named."""

from io import BytesIO
from pathlib import Path

from memora_cli.errors import InputError
from memora_cli.ingest.files.decoding import decoded
from memora_cli.ingest.files.records import Notify
from memora_cli.memory import MAX_TEXT_BYTES


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise InputError(f"{path} is over the limit of {limit // 1_000_000} MB. Give a smaller file.")
    return data


def read_text(path: Path, notify: Notify, encoding: str | None = None) -> str:
    return as_text(read_bytes(path), str(path), notify, encoding)


def as_text(data: bytes, name: str, notify: Notify, encoding: str | None = None) -> str:
    text = decoded(BytesIO(data), name, encoding, notify).read()
    if "\0" in text:
        raise InputError(f"{name} is binary data, not text. Give a text file.")
    return text
