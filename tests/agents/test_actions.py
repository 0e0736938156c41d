"""Recall for a tool call, and for the cues that say when a memory is needed."""

import pytest

from memora_cli.memory import Memory
from memora_cli.recall.action import Action, anchors_in, anchors_of, matches


def shown(memora, prompt="", **action):
    return [one.uri for one in memora.recall(prompt, **action).shown]


def meets(memory, action):
    met = bool(matches(memory, action))
    assert not met or anchors_of(memory) & anchors_in(action)
    return met


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git push --force", True),
        ("cd app && git push origin main --force 2>&1 | tail -3", True),
        ("GIT_TRACE=1 sudo -u ci /usr/bin/git -C app push --force", True),
        ("timeout 30 env A=b git push --force", True),
        ("G=git; $G push --force", True),
        ("bash -lc 'git push --force'", True),
        ('echo "$(git push --force)"', True),
        ("if true; then\n  git push \\\n --force\nfi", True),
        ("git push -f", True),
        ("git push origin $(git branch --show-current) --force", True),
        ("git push `echo origin` -f", True),
        ("echo $(git push -f", True),
        ("git -C app push -fu origin main", True),
        ("git push origin +main", True),
        ("git push origin +HEAD:refs/heads/main", True),
        ("ls | xargs -n 1 -I {} sh -c 'git -C {} push -f'", True),
        ("find . -name .git -exec git push -f \\;", True),
        ('eval "git push -f"', True),
        ("bash <<'EOF'\ngit push -f\nEOF", True),
        pytest.param("cat >a <<EOF\n" + "text\n" * 50_000 + "EOF\ngit push -f", True, id="long"),
        ("git push", False),
        ("git push -u origin c++ > force.log", False),
        ("git fetch -f && git push", False),
        ("git push --force-with-lease", False),
        ("git stash push --force", False),
        ('git commit -m "never git push --force"', False),
        ("echo 'a; git push --force'", False),
        ("cat <<EOF\ngit push --force\nEOF", False),
        ("ls # git push --force", False),
        ('echo "unclosed && git push --force', False),
    ],
)
def test_a_command_is_matched_wherever_it_runs_and_not_where_it_is_quoted(line, expected):
    assert meets(Memory(content="", commands=("git push --force",)), Action(command=line)) == expected


@pytest.mark.parametrize(
    ("start", "line"),
    [("pytest", "uv run python -m pytest -q"), ("rm -rf", "rm -fr x"), ("npm run test", "npm run test:ci")],
)
def test_wrappers_joined_options_and_subtasks_still_match(start, line):
    assert meets(Memory(content="", commands=(start,)), Action(command=line))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("git push -f", "git push --force", True),
        ("git push --delete origin old", "git push origin :old", True),
        ("rm -rf", "rm -R -f", True),
        ("rm -rf", "rm --force --recursive", True),
        ("rm -rf", "Remove-Item -Recurse -Force", True),
        ("git commit --no-verify -m wip", "git commit -nmwip", True),
        ("git branch -D", "git branch -d --force", True),
        ("kubectl delete -n prod", "kubectl --namespace=prod delete", True),
        ("npm i -g", "npm install --global", True),
        ("docker compose down -v", "docker-compose down --volumes", True),
        ("terraform apply -auto-approve", "terraform apply --auto-approve", True),
        ("git commit -n", "git commit -mnew", False),
        ("git push --no-verify", "git push -n", False),
        ("git push -f", "git push --force-with-lease", False),
        ("kubectl delete -n prod", "kubectl delete -n test", False),
    ],
)
def test_the_usual_spellings_of_a_command_match_each_other(first, second, expected):
    for start, line in ((first, second), (second, first)):
        assert meets(Memory(content="", commands=(start,)), Action(command=line)) == expected


@pytest.mark.parametrize(
    ("globs", "file", "expected"),
    [
        (["*.sql"], "db/001.sql", True),
        (["src/**/*.{ts,tsx}"], "src/a/b.tsx", True),
        (["migrations/"], "app/migrations/1.py", True),
        (["**/test_*"], "a/test_b.py", True),
        (["docs/**"], "src/docs.py", False),
        (["src/**", "!src/vendor/**"], "src/vendor/a.c", False),
        (["[", "!"], "a", False),
    ],
)
def test_paths_are_globs_from_the_top_of_the_repository(tmp_path, globs, file, expected):
    (tmp_path / ".git").mkdir()
    action = Action(files=(str(tmp_path / file),)).within(tmp_path / "elsewhere")
    assert meets(Memory(content="", paths=tuple(globs)), action) == expected


@pytest.mark.parametrize("provider", ["local", "none"])
def test_a_path_or_command_brings_its_memory_and_other_actions_bring_nothing(cli, example, provider):
    def shown(*action):
        return [
            one["uri"]
            for one in cli.json("recall", *action, "--set", f"embedding.provider={provider}")["shown"]
        ]

    cli("add", "Ask the data team first.", "--uri", "t://path", "--path", "warehouse/**/*.sql")
    cli("add", "只在周二做这件事。", "--uri", "t://cue", "--command", "terraform apply")
    cli("add", "Run `cargo nextest run`, as the plain runner hangs.", "--uri", "t://spelled")
    assert shown("--file", "warehouse/marts/a.sql")[0] == "t://path"
    assert shown("--command", "cd infra && terraform apply -auto-approve") == ["t://cue"]
    assert shown("--command", "cargo nextest run --workspace") == ["t://spelled"]
    assert shown("--command", "ls -la") == shown("--file", "assets/logo.svg") == []


def test_an_error_brings_the_memory_that_explains_it(memora, example):
    uri = memora.add("When gpg fails to sign the data, unlock the keychain. Never turn signing off.").uri
    error = "Exit code 128\nerror: gpg failed to sign the data\nfatal: failed to write commit object"
    assert shown(memora, command="git commit -m wip", error=error)[0] == uri


def test_a_broad_folder_is_no_reason_to_show_its_twenty_rules(memora):
    things = "fonts icons colours margins spinners banners menus tabs avatars badges".split()  # noqa: SIM905
    for thing in things:
        for verb in ("Review", "Version"):
            memora.add(f"{verb} new {thing} with the design team.", paths=["web/**"])
    uri = memora.add("Database connections come from the pool, and are closed by it.", paths=["web/**"]).uri
    assert shown(memora, file="web/lib/clock.ts") == []
    assert shown(memora, file="web/database/connection_pool.ts") == [uri]


def test_an_action_shows_two_memories_at_most(memora):
    for start in ("make", "make release", "make release -j"):
        memora.add(f"Note {len(start)} for this build.", commands=[start])
    assert len(shown(memora, command="make release -j")) == 2


def test_examples_bring_the_passage_they_name_and_are_never_shown(memora, example):
    rule = "Card numbers stay out of every log line."
    filler = [
        f"- Take widget {n} from the shared design kit, and keep its spacing as it is." for n in range(20)
    ]
    asks = [
        "dump the gateway's raw payload",
        "把发给收单行的报文打出来",
        "show me what we send to the bank",
        "echo the whole checkout request",
    ]
    prompt = "print the raw request that we send to the gateway"
    memory = memora.add("\n".join([*filler, f"- {rule}"]))
    assert rule not in memora.recall(prompt).block
    memora.memories.update(memory.uri, examples=[{"text": ask, "for": rule} for ask in asks])
    block = memora.recall(prompt).block
    assert rule in block
    assert not any(ask in block for ask in asks)
