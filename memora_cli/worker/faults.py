"""The last error of a hook or a job. Nobody watches those, and the store may be what failed."""

import json
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from memora_cli.files import write_text
from memora_cli.memory import iso, utc_now

_FILE = "last-error.json"
_MESSAGE_CHARS = 600


class Fault(NamedTuple):
    at: datetime
    channel: str
    command: str
    """Such as `hook prompt`, or the command that a hook started."""
    message: str


def _folder_of(db: Path) -> Path:
    """Return the folder in which the hooks and jobs of one store keep their few files."""
    return db.with_name(f"{db.name}.hooks")


def make_folder(db: Path) -> Path:
    for folder in (db.parent, _folder_of(db)):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return _folder_of(db)


def record(db: Path, channel: str, command: str, message: str) -> None:
    from memora_cli.text.safe import one_line
    from memora_cli.text.secrets import redact

    fault = Fault(utc_now(), channel, command, one_line(redact(message).text, _MESSAGE_CHARS))
    write_text(make_folder(db) / _FILE, json.dumps(fault._asdict() | {"at": iso(fault.at)}))


def last(db: Path) -> Fault | None:
    try:
        fields = json.loads((_folder_of(db) / _FILE).read_bytes())
        return Fault(**fields | {"at": datetime.fromisoformat(fields["at"])})
    except (OSError, ValueError, LookupError, TypeError):
        return None
