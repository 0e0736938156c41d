"""Invented entries of agents' transcripts."""

import json

REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected."


def write(path, *entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (one if isinstance(one, str) else json.dumps(one, ensure_ascii=False) for one in entries)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def claude(role, content, **more):
    return {
        "type": role,
        "message": {"role": role, "content": content},
        "sessionId": "s1",
        "cwd": "/",
        **more,
    }


def call(name, tool="Bash", **arguments):
    return claude("assistant", [{"type": "tool_use", "id": name, "name": tool, "input": arguments}])


def result(name, output, failed=False):
    return claude(
        "user", [{"type": "tool_result", "tool_use_id": name, "content": output, "is_error": failed}]
    )


def queued(operation, text=None):
    return {"type": "queue-operation", "operation": operation, "sessionId": "s1", "content": text}


def codex(kind, **payload):
    return {"type": kind, "payload": payload}


def gemini(name, kind, content, **more):
    return {"id": name, "timestamp": f"2026-03-04T10:00:0{name}Z", "type": kind, "content": content, **more}


def said(memora, name="s1"):
    return [(one.role, one.content) for one in memora.conversations.show(name).messages]
