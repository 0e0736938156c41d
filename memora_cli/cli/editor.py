"""Handing a file to the user's editor."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from memora_cli.errors import InputError


def edit_file(path: Path) -> None:
    named = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not named and not sys.stdin.isatty():
        raise InputError("there is no terminal to edit in, and EDITOR is not set. Set it, or use flags.")
    editor = named or ("notepad" if os.name == "nt" else "vi")
    try:
        subprocess.run([*shlex.split(editor, posix=os.name != "nt"), str(path)], check=True)
    except subprocess.CalledProcessError as error:
        raise InputError(f"the editor {editor} failed with exit code {error.returncode}.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"the editor {editor} failed to start: {error}. Check VISUAL and EDITOR.") from None
