"""Properties of the readers: what was written comes back, and no input is a crash."""

import io
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memora_cli import InputError, Memory
from memora_cli.fields import clean_fields
from memora_cli.files import as_text, open_text
from memora_cli.memory import FIELDS, Example
from memora_cli.sync import exporting
from memora_cli.sync.formats import reading
from memora_cli.sync.formats.memory_file import MEMORY_KEYS, changes_in, edited, form_of, parse, render
from memora_cli.sync.formats.records import Format

SYNTAX = [
    *"\"',;|\t\n =+-@[]{}:#<>\\\x1b\x85\u2028\ufeff中a1",
    "```",
    "---\n",
    "## ",
    "<!-- memora ",
    "-->",
    "content",
    "\n\n",
    "<rule>\n",
]
ANYTHING = st.lists(
    st.sampled_from(SYNTAX) | st.characters(codec="utf-8", exclude_characters="\0"), max_size=25
).map("".join)
TEXT = ANYTHING.filter(str.strip)
MEMORIES = st.fixed_dictionaries(
    {
        "content": TEXT,
        "title": ANYTHING,
        "tags": st.lists(ANYTHING, max_size=2),
        "facts": st.lists(ANYTHING, max_size=2),
        "examples": st.lists(TEXT | st.fixed_dictionaries({"text": TEXT, "for": ANYTHING}), max_size=2),
        "paths": st.lists(st.sampled_from(["*.{ts,tsx}", "[ab].py", "src/**", "a, b/"]), max_size=2),
        "commands": st.lists(st.sampled_from(["git commit", "cut -d, -f1", "a; b", "[ -f"]), max_size=2),
        "guard": st.booleans(),
    }
).map(lambda fields: Memory(id="1", uri="n://a", **clean_fields(fields)))


def read(data, kind=None, encoding=None):
    with open_text(io.BytesIO(data), "file", lambda notice: None, encoding) as text:
        return list(reading.read(text, reading.format_of(text, kind), "file", lambda what: None).records)


@pytest.mark.parametrize("kind", Format)
@given(memories=st.lists(MEMORIES, min_size=1, max_size=2))
def test_what_is_written_is_read_back(kind, memories):
    out = io.StringIO(newline="")
    exporting.write([memory.to_json() | {"revisions": ["a"]} for memory in memories], kind, out)
    records = read(out.getvalue().encode(), kind, "utf-8")
    assert [
        Memory(**clean_fields({name: one.fields[name] for name in FIELDS})) for one in records
    ] == memories
    assert "\x1b" not in out.getvalue()


@given(memory=MEMORIES)
def test_an_unedited_form_changes_nothing(tmp_path_factory, memory):
    form = tmp_path_factory.getbasetemp() / "form.md"
    form.write_bytes(form_of(memory).encode())
    assert changes_in(form, memory) == {}


def shared(memory):
    fields = {key: getattr(memory, key) for key in ("content", *MEMORY_KEYS) if key != "supersedes"}
    return fields | {"supersedes": (Example("n://old"), Example("n://rules", memory.content))}


@given(memory=MEMORIES, other=MEMORIES)
def test_a_shared_file_gives_its_fields_back_and_is_edited_as_it_would_be_written(memory, other):
    text = render(shared(memory), MEMORY_KEYS)
    assert parse(text, MEMORY_KEYS) == shared(memory)
    assert edited(text, shared(other), MEMORY_KEYS) == render(shared(other), MEMORY_KEYS)


def test_a_shared_file_written_by_hand_keeps_its_layout_and_sets_nothing_personal():
    text = "---\n# ours\ntrigger: when: paying\npaths:\n- **/*.py\nguard: true\nuser: ann\n---\n先验签\n"
    changed = edited(text.replace("\n", "\r\n"), {"terms": ["退款"]}, MEMORY_KEYS)
    assert changed == text.replace("ann\n", "ann\n\nterms:\n- 退款\n").replace("\n", "\r\n")
    fields = parse(changed, MEMORY_KEYS)
    assert (fields["trigger"], fields["paths"], fields["content"]) == ("when: paying", ("**/*.py",), "先验签")
    assert not fields.keys() & {"guard", "user"}
    with pytest.raises(InputError, match="line 3"):
        parse("---\ntitle: a\ntags: [a\n---\nText", MEMORY_KEYS)


@pytest.mark.parametrize("kind", [*Format, None])
@given(
    start=st.sampled_from([b"", b"content,tags\n", b"---\ntags:", b'[{"content":']),
    data=ANYTHING.map(str.encode) | st.binary(),
)
def test_any_bytes_give_records_or_an_explanation(kind, start, data):
    with suppress(InputError):
        for record in read(start + data, kind):
            assert record.line >= 1
            assert not (record.problem and record.fields)
            clean_fields({name: value for name, value in record.fields.items() if name != "links"})


@given(st.lists(st.sampled_from(["# {}", "## {}", "{}", "- {}", "```\n# {}\n```", "{} " * 300]), max_size=12))
def test_markdown_loses_no_text_and_gives_no_uri_twice(shapes):
    blocks = [
        shape.replace("{}", f"w{number % 2 if shape[0] == '#' else number}")
        for number, shape in enumerate(shapes)
    ]
    records = [record.fields for record in read("\n\n".join(blocks).encode(), Format.MARKDOWN)]
    assert len({fields["uri"] for fields in records}) == len(records)
    for block in blocks:
        assert block[0] == "#" or any(block.strip() in fields["content"] for fields in records)


@given(
    st.text("汉字编码测试退款 abc\n", min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])
)
def test_unicode_text_is_decoded_as_it_was(text, encoding):
    assert as_text(text.encode(encoding), "file", pytest.fail) == text
