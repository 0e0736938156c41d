"""The page that `memora trace` prints."""

import pytest
from rich.cells import cell_len

pytestmark = pytest.mark.usefixtures("no_embedder")

LONG = "project://支付/网关/回调通知/签名校验规则以及密钥轮换/signature_verification_rules"


def rows(printed):
    return [line for line in printed.splitlines() if " yes " in line or " no " in line]


def test_the_answer_comes_first_with_its_reason_and_its_passage(cli):
    content = "- Logs are JSON lines.\n- Webhook signatures are verified with HMAC.\n- Tabs, never spaces."
    cli("add", "--uri", "team://rules", "--term", "HMAC", "--", content)
    answer = " ".join(cli("trace", "HMAC for webhook signatures").out.partition("\nQuery")[0].split())
    why = cli.json("why", "HMAC for webhook signatures", "team://rules")
    assert answer.startswith(
        f"Showed 1 memory. {why['candidate']['score']:.2f} team://rules {why['because']}"
    )
    assert "HMAC" in why["because"]
    assert "Webhook signatures" in why["passage"]
    assert answer.endswith(f'Passage: "{why["passage"]}"')


def test_silence_is_explained_first(cli):
    assert cli("trace", "a haiku about autumn").out.startswith("Nothing shown: no memory was found.")


@pytest.mark.parametrize("most", [4, 30])
def test_a_crowded_trace_keeps_to_50_lines_of_80_columns_and_one_line_a_row(cli, memora, most):
    for number in range(30):
        memora.add(f"回调签名用 HMAC 校验，第 {number} 条。", uri=f"{LONG}_{number}", terms=["回调签名"])
    limits = f"recall.display.max_display_items={most}", f"recall_engine.top_k={most}"
    printed = cli("trace", "回调签名 HMAC 怎么校验？" * 40, *(f"--set={limit}" for limit in limits)).out
    assert len(printed.splitlines()) <= 50
    assert max(map(cell_len, printed.splitlines())) <= 80
    assert {"rules_" in row for row in rows(printed)} == {True}
    assert len(rows(cli("trace", "回调签名", "--stage", "merged").out)) == 30


def test_raw_figures_and_whole_uris_wait_for_verbose(cli):
    cli("add", "Webhook signatures are verified with HMAC.", "--uri", LONG)
    arguments = "trace", "HMAC for webhook signatures", "--stage", "merged"
    plain, verbose = cli(*arguments).out, cli(*arguments, "--verbose").out
    for words in ("Evidence", "Features", LONG):
        assert (words in plain, words in verbose) == (False, True)


def test_an_action_is_traced_without_a_prompt(cli):
    cli("add", "Write subjects in the imperative.", "--uri", "team://commits", "--command", "git commit")
    printed = cli("trace", "--command", "cd app && git commit -m wip").text
    assert printed.startswith("Showed 1 memory.")
    assert "Action cd app && git commit -m wip" in printed
    assert "--query-id" in cli("trace", code=2).err
