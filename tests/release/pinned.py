"""The files that `record.py` saved of each release."""

import json
import tarfile
from pathlib import Path

REBUILT = {"meta", "words", "views", "sketches", "outdated", "evidence", "query_keys"}
"""The tables whose rows an upgrade drops or makes anew, so that their number may change."""


def unpack(release):
    """Unpack a release's files in the working folder, and return what the release said of its store."""
    with tarfile.open(Path(__file__).parent / release / "store.tar.xz") as archive:
        for entry in archive:
            Path(entry.name).write_bytes(archive.extractfile(entry).read())
    return json.loads(Path("held.json").read_text("utf-8"))


def install(home):
    """Make the unpacked store the user's."""
    home.mkdir()
    Path("memora.db").rename(home / "memora.db")
