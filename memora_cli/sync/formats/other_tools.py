"""Records that other memory tools export: mem0, and the MCP reference server's knowledge graph."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from memora_cli.errors import InputError
from memora_cli.memory import Notify
from memora_cli.sync.formats.records import LINKS, Record, by_field
from memora_cli.text.digests import digest
from memora_cli.text.safe import count, one_line

ENVELOPES = ("results", "memories", "entities")
"""The keys under which an export or an API's reply holds its list of records."""

_MAX_GRAPH_CHARS = 50_000_000
"""A graph is held in memory until its last relation is read."""
_MEM0_NAMES = {
    "user_id": "user",
    "agent_id": "agent",
    "run_id": "conversation",
    "expiration_date": "expires_at",
    "categories": "tags",
}
_MEM0_BOOKKEEPING = ("hash", "score", "structured_attributes", "immutable", "role")
_MEM0_OPTIONAL = ("metadata", "app_id", "actor_id")
_GRAPH_NEEDS = {
    "entity": 'an entity needs a "name", and "observations" or an "entityType".',
    "relation": 'a relation needs "from", "to" and "relationType".',
}


@dataclass
class _Entity:
    line: int
    uri: str
    kind: str
    observations: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)


def translate(records: Iterable[Record], left_out: Notify) -> Iterator[Record]:
    """Yield each record under memora's names for its fields. A graph's entities come last."""
    graph, graph_chars = [], 0
    for record in records:
        for item in _unwrapped(record, left_out):
            if item.problem:
                yield item
            elif _is_entity(item.fields) or _is_relation(item.fields):
                graph.append(item)
                graph_chars += len(str(item.fields))
                if graph_chars > _MAX_GRAPH_CHARS:
                    raise InputError("holds a knowledge graph over the limit of 50 MB. Split it.")
            elif str(item.fields.get("type")) in _GRAPH_NEEDS:
                yield Record(item.line, problem=_GRAPH_NEEDS[item.fields["type"]])
            else:
                yield item._replace(fields=by_field(_from_mem0(item.fields)))
    yield from _from_graph(graph, left_out)


def _unwrapped(record: Record, left_out: Notify) -> Iterator[Record]:
    key = next((key for key in ENVELOPES if isinstance(record.fields.get(key), list)), None)
    if key is None or "content" in by_field(record.fields):
        yield record
        return
    items, relations = record.fields[key], record.fields.get("relations")
    if key == "entities" and isinstance(relations, list):
        items = [*items, *relations]
    elif relations:
        left_out('"relations", which join names and not memories.')
    for number, item in enumerate(items, 1):
        problem = f'item {number} of "{key}" is not an object like {{"content": "…"}}.'
        yield Record(record.line, item) if isinstance(item, dict) else Record(record.line, problem=problem)


def _from_mem0(given: Mapping[str, Any]) -> Mapping[str, Any]:
    if not given.keys() & {*_MEM0_NAMES, "hash"}:
        return given
    fields = {
        key: value
        for key, value in given.items()
        if key not in _MEM0_BOOKKEEPING and (value or key not in _MEM0_OPTIONAL)
    }
    if re.fullmatch(r"\d{4}-\d\d-\d\d", str(day := fields.get("expiration_date"))):
        fields["expiration_date"] = f"{day}T23:59:59Z"  # mem0 shows a memory all through that day
    for theirs, ours in _MEM0_NAMES.items():
        if theirs in fields and not fields.get(ours):
            fields[ours] = fields.pop(theirs)
    return fields


def _is_entity(fields: Mapping[str, Any]) -> bool:
    return isinstance(fields.get("name"), str) and bool(fields.keys() & {"entityType", "observations"})


def _is_relation(fields: Mapping[str, Any]) -> bool:
    return all(isinstance(fields.get(key), str) for key in ("from", "to", "relationType"))


def _from_graph(graph: list[Record], left_out: Notify) -> Iterator[Record]:
    """Yield a memory for each entity, with its observations as text and its relations as links."""
    entities: dict[str, _Entity] = {}
    taken: set[str] = set()
    for record in graph:
        if _is_entity(record.fields):
            if (name := record.fields["name"]) not in entities:
                kind = one_line(str(record.fields.get("entityType") or ""))
                entities[name] = _Entity(record.line, _entity_uri(name, taken), kind)
            said = record.fields.get("observations") or []
            entities[name].observations += map(str, said if isinstance(said, list) else [said])
    loose = 0
    for fields in (record.fields for record in graph if not _is_entity(record.fields)):
        source, target = entities.get(fields["from"]), entities.get(fields["to"])
        if source and target and source is not target:
            kind = "_".join(re.findall(r"\w+", fields["relationType"])) or "related"
            source.links.append(f"{kind} {target.uri}")
        elif known := source or target:  # there is nothing to link to, so the text says it
            known.observations.append(f"{fields['from']} {fields['relationType']} {fields['to']}")
        else:
            loose += 1
    if loose:
        left_out(f"{count(loose, 'relation')} between entities that the file doesn't have.")
    for name, entity in entities.items():
        lines = [f"{name} ({entity.kind}):" if entity.kind else f"{name}:"]
        lines += [f"- {observation}" for observation in dict.fromkeys(entity.observations)]
        text = {"title": name, "content": "\n".join(lines) if lines[1:] else lines[0].removesuffix(":")}
        yield Record(
            entity.line,
            {"uri": entity.uri, **text, "tags": [entity.kind], "terms": [name], LINKS: entity.links},
        )


def _entity_uri(name: str, taken: set[str]) -> str:
    uri = "entity://" + (re.sub(r"[\s#\x00-\x1f\x7f-\x9f]+", "_", name.strip())[:200] or "_")
    if uri in taken:
        uri += f"~{digest(name).hex()[:4]}"
    taken.add(uri)
    return uri
