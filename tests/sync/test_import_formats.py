"""Files as people save them give the same memories as clean ones."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("no_embedder")

EXPECTED = [
    {
        "uri": "n://a",
        "content": "We use pnpm, not npm.",
        "type": "DECISION",
        "priority": 1,
        "tags": ["js", "ci"],
        "event_at": "2024-05-31T00:00:00Z",
    },
    {
        "uri": "n://b",
        "content": "退款回调必须先验签",
        "type": "FACT",
        "priority": 2,
        "tags": [],
        "event_at": None,
    },
]
CSV = 'uri,content,type,priority,tags,event_at\nn://a,"We use pnpm, not npm.",DECISION,1,js|ci,2024-05-31\nn://b,退款回调必须先验签,FACT,2,,\n'
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in EXPECTED)
CLEAN = {
    "csv": CSV,
    "tsv": CSV.replace(",", "\t").replace("\t not", ", not"),
    "jsonl": JSONL,
    "json": json.dumps(EXPECTED, ensure_ascii=False, indent=2),
}


def stored(cli):
    return [{name: json.loads(line)[name] for name in EXPECTED[0]} for line in cli("export").out.splitlines()]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "gb18030"])
@pytest.mark.parametrize("kind", CLEAN)
def test_any_usual_encoding_with_windows_line_ends(cli, kind, encoding):
    Path(f"notes.{kind}").write_bytes(CLEAN[kind].replace("\n", "\r\n").encode(encoding))
    cli("import", f"notes.{kind}")
    assert stored(cli) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        *CLEAN.values(),
        *(f"```{kind}\n{text}\n```\n" for kind, text in CLEAN.items()),
        CSV.replace(",", ";").replace("; not", ", not"),
        CSV.replace("uri,content,type,priority,tags,event_at", " URI , Content ,Type,PRIORITY,Tags,Event At"),
        CSV.replace("content,type,priority,tags,event_at", "内容,类型,优先级,标签,日期"),
        "Team notes,,,,,\n\n" + CSV.replace("\nn://b", "\n,,,,,\n\nn://b"),
        CSV.replace("DECISION,1", "decision,1.0").replace("FACT,2", "fact,2.00E+00"),
        CSV.replace("2024-05-31", "31 May 2024"),
        CSV.replace("2024-05-31", "2024年5月31日"),
        CSV.replace("2024-05-31", "5/31/2024"),
        "\n" + JSONL.replace("\n", "\n\n\ufeff"),
    ],
    ids=lambda text: str(len(text)),
)
def test_the_format_is_recognised_from_the_text(cli, text):
    cli("import", "-", stdin=text)
    assert stored(cli) == EXPECTED


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        (
            "a.csv",
            b"content,date\nA,03/04/2024\n",
            'line 2: event_at: "03/04/2024" could have its day or its month',
        ),
        ("a.csv", b"uri,content\nn://a,one, two\n", "line 2: the row has 3 cells and the header 2"),
        ("a.csv", b'content\nfine\n"never closed\nmore\n', "line 3: a quote is not closed"),
        ("a.csv", b"name,age\nx,1\n", "no row names a content column"),
        ("a.json", b'[{"content": "A"},\n{"content": "B"}', "cut short"),
        ("a.jsonl", b'<<<<<<< HEAD\n{"content": "A"}\n', "line 1: git left a conflict"),
        ("a.jsonl", bytes(range(256)) + b"\x81", "a.jsonl is not UTF-8 text"),
        ("a.csv", b"PK\3\4", "Save it as CSV"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(cli, name, data, cause):
    Path(name).write_bytes(data)
    assert cause in cli("import", name, code=2).err
    assert stored(cli) == []


def test_an_encoding_can_be_named(cli):
    Path("notes.csv").write_bytes("content\n繁體中文\n".encode("big5"))
    cli("import", "notes.csv", "--encoding", "big5")
    assert stored(cli)[0]["content"] == "繁體中文"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_settings_saved_on_windows_load(cli, home, encoding):
    home.mkdir()
    (home / "config.toml").write_bytes('[scope]\r\nuser = "用户"\r\n'.encode(encoding))
    assert cli("config", "get", "scope.user").out == "用户\n"


MEM0 = [
    {"memory": "Is allergic to peanuts", "hash": "a", "user_id": "ann", "agent_id": "chef", "metadata": None},
    {"memory": "Eats peanuts", "user_id": "bob", "categories": ["food"], "expiration_date": "2025-04-01"},
]


@pytest.mark.parametrize("export", [MEM0, {"count": 2, "next": None, "results": MEM0}])
def test_mem0_memories_keep_their_user_agent_and_expiry(cli, export):
    assert cli("import", "-", stdin=json.dumps(export)).err.count("Left out") == 0
    found = [json.loads(line) for line in cli("export").out.splitlines()]
    assert [(one["user"], one["agent"], one["tags"], one["expires_at"]) for one in found] == [
        ("bob", None, ["food"], "2025-04-01T23:59:59Z"),
        ("ann", "chef", [], None),
    ]


def test_a_knowledge_graph_gives_a_memory_for_each_entity_with_its_links(cli):
    lines = [
        {"type": "relation", "from": "Ann Lee", "to": "账单", "relationType": "works on"},
        {"type": "relation", "from": "Ann Lee", "to": "Oslo", "relationType": "lives in"},
        {"type": "entity", "name": "Ann Lee", "entityType": "Person", "observations": ["Reviews changes"]},
        {"type": "entity", "name": "账单", "entityType": "Service", "observations": []},
    ]
    cli("import", "-", stdin="\n".join(map(json.dumps, lines)))
    ann, billing = map(json.loads, cli("export").out.splitlines())
    assert ann["content"] == "Ann Lee (Person):\n- Reviews changes\n- Ann Lee lives in Oslo"
    assert (ann["links"], billing["content"]) == (["works_on entity://账单"], "账单 (Service)")


@pytest.mark.parametrize(
    "links",
    [
        ["related n://b", "depends_on n://c"],
        "n://b; depends_on n://c",
        ["n://b", {"kind": "depends_on", "uri": "n://c"}],
    ],
)
def test_links_written_by_hand_are_read(cli, links):
    records = [{"uri": f"n://{name}", "content": name} for name in "abc"]
    cli("import", "-", stdin=json.dumps([records[0] | {"links": links}, *records[1:]]))
    assert json.loads(cli("export").out.splitlines()[0])["links"] == ["depends_on n://c", "related n://b"]


@pytest.mark.parametrize(
    "text",
    [
        '[{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Noted."}]',
        '{"type": "summary"}\n{"type": "user", "sessionId": "s", "message": {"content": "Hello"}}',
        '[{"uuid": "c", "chat_messages": [{"sender": "human", "text": "Hello"}]}]',
        '[{"from": "Human", "value": "Hello"}, {"from": "gpt", "value": "Noted."}]',
        "role,content\nuser,Hello\nassistant,Noted.\n",
    ],
)
def test_a_chat_is_refused_with_the_command_that_reads_it(cli, text):
    assert "conversation import" in cli("import", "-", "--skip-invalid", stdin=text, code=2).err
    assert stored(cli) == []


def test_a_note_with_an_author_or_a_role_is_no_chat(cli):
    notes = '{"content": "A", "author": "me"}\n{"content": "B", "role": "engineer"}'
    assert cli.json("import", "-", stdin=notes)["created"] == 2
