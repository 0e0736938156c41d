"""A settings file that explains every key and changes none."""

import json
from itertools import groupby
from textwrap import wrap

from memora_cli.settings.schema import KEYS

_HEAD = """\
# memora's settings, each at its default. Remove the # from a line to change it,
# or run `memora config set KEY VALUE`. `memora config path` says where the file belongs.
"""


def example() -> str:
    """Return the text of the file."""
    lines = [_HEAD]
    for table, keys in groupby(KEYS, table_of):
        lines.append(f"[{table}]")
        for dotted in keys:
            key = KEYS[dotted]
            allowed = f" Takes {key.allowed}." if key.choices or key.between else ""
            lines += wrap(key.help + allowed, 96, initial_indent="## ", subsequent_indent="## ")
            lines.append(f"# {dotted.rpartition('.')[2]} = {json.dumps(key.default, ensure_ascii=False)}")
        lines.append("")
    return "\n".join(lines)


def table_of(key: str) -> str:
    return key.rpartition(".")[0]
