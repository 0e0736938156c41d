"""Whatever a memory holds, and wherever it is printed, it stays text."""

import json
import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.usefixtures("no_embedder")

MEMORA = [sys.executable, "-m", "memora_cli"]
URI = "n://[red]"


@pytest.mark.parametrize(
    "command",
    [
        f"get {URI}",
        "list",
        "list --tree",
        "search marker",
        f"history {URI}",
        f"update {URI} new",
        f"archive {URI}",
        f"delete {URI} --yes",
        "recall marker",
        "recall marker --format block",
        "trace marker",
        "list --json",
        "export",
        "export --format csv",
        "export --format markdown",
    ],
)
def test_markup_and_escapes_are_printed_and_not_obeyed(cli, memora, command):
    hostile = "[/red][red] \x1b[2J\x1b]0;title\x07\x9b marker"
    memora.add(hostile, uri=URI, title=hostile, terms=["marker", hostile], tags=[hostile])
    done = cli(*command.split())
    assert "[red]" in done.out
    assert not set("\x1b\x07\x9b") & set(done.out + done.err)


@pytest.mark.parametrize(
    "locale",
    [
        {"LC_ALL": "C"},
        {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        {"PYTHONIOENCODING": "cp437"},
    ],
)
def test_chinese_works_in_any_locale(memora, locale):
    memora.add("退款要先验签", uri="n://a")
    done = subprocess.run([*MEMORA, "add", "退款要先验签"], capture_output=True, env=os.environ | locale)
    assert done.stdout == b"Known already: n://a\n"
    for command in (["list"], ["search", "退款"]):
        done = subprocess.run([*MEMORA, *command], capture_output=True, env=os.environ | locale)
        assert "退款要先验签" in done.stdout.decode()


@pytest.mark.parametrize(
    "text", ["- a bullet", "--force is banned here", "-v prints more", "---\nrule", "-退款"]
)
def test_text_that_starts_with_a_dash_goes_after_two_dashes(cli, text):
    assert "goes last, after --" in cli("add", text, code=2).err
    assert cli.json("list") == []
    assert json.loads(cli("add", "--json", "--title", text, "--", text).out)["content"] == text
    assert json.loads(cli("recall", "--json", "--", text).out)["prompt"] == text
    assert json.loads(cli("search", "--json", "--", text).out)[0]["title"] == text


def test_a_mistyped_flag_is_still_refused(cli):
    assert cli.json("add", "Text.", "--title=Two words")["title"] == "Two words"
    assert "No such option" in cli("recall", "--jsno", code=2).err


@pytest.mark.parametrize("command", ["knowledge fact list", "analytics stats", "recall marker", "lint"])
@pytest.mark.parametrize("length", [4, 12])
def test_a_uri_stays_on_one_line(cli, memora, command, length):
    uri = "pay://" + "退款回调/" * length + "notes"
    memora.add(f"marker：关于退款回调失败之后如何重试，详见 {uri} 的说明。", uri=uri, terms=["marker"])
    memora.knowledge.add_fact("满五十欧元免运费。" * 9, uri=uri, expires="90d")
    memora.analytics.use(memora.recall("marker").query_id, uri)
    printed = cli(*command.split()).out
    assert printed.count(uri) == printed.count("pay:") > 0


def test_a_suggested_command_stays_on_one_line(cli):
    assert "`memora agent connect`" in cli("analytics").out
    assert "`memora use QUERY_ID URI`" in cli("analytics").out


def test_bytes_that_are_not_text_are_refused(cli):
    for command in ("add", "get"):
        assert "UTF-8" in cli(command, "caf\udce9", code=2).err


@pytest.mark.parametrize("command", ["export", "get n://long"])
def test_a_closed_pipe_ends_quietly(memora, command):
    memora.add("line\n" * 30_000, uri="n://long")
    with subprocess.Popen(
        [*MEMORA, *command.split()], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_ends_quietly(memora):
    def as_at_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*MEMORA, "import", "-"], **pipes, preexec_fn=as_at_a_terminal) as process:
        process.stdin.write(b"\n" * 1_000_000)  # more than a pipe holds, so it is reading by now
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1].strip(), process.returncode) == (b"", 130)


@pytest.mark.skipif(os.name != "posix", reason="closes a descriptor")
@pytest.mark.parametrize("closed", [0, 1, 2])
def test_a_closed_stream_is_an_empty_one(closed):
    done = subprocess.run(
        [*MEMORA, "recall", "-"], input=b"", capture_output=True, preexec_fn=lambda: os.close(closed)
    )
    assert done.returncode == 0
