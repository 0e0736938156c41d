"""A reply that names a memory only to dismiss it is no use of it."""

import pytest

from memora_cli.text.citations import relied_on

A, B = "team://tools/pnpm", "team://office/wifi"


@pytest.mark.parametrize(
    "reply",
    [
        "{} isn't relevant here.",
        "The note `{}` doesn\u2019t apply to this change.",
        "I'm ignoring the memory {}, which is about something else.",
        "I did not use {}.",
        "The recalled memory ({}) is unrelated to this task.",
        "I saw {} but it is not relevant.",
        "I was shown {}. That note is out of date.",
        "**{}**: not applicable",
        "{} has nothing to do with this.",
        "{} and note://other are both irrelevant.",
        "Disregarding note://other and {}.",
        "{} 与本次任务无关。",
        "记忆{}在这里不适用，已忽略。",
        "没有用到 {}。",
        "The note at {} is about package managers, so it doesn't apply here.",
        "{} was shown, but I did not use it.",
        "{} says to use pnpm, but that doesn't apply to this repository.",
        "看到了 {}，但它已经过时了。",
    ],
)
def test_a_dismissed_memory_is_not_relied_on(reply):
    assert relied_on(reply.format(A), [A]) == set()


@pytest.mark.parametrize(
    "reply",
    [
        "Per {}, we don't use npm.",
        "{} says that npm is obsolete and must not be used.",
        "I did not use npm ({}).",
        "I skipped the lock file, following {}.",
        "Using npm is wrong, see {}.",
        "{} is relevant, but the README is out of date.",
        "At first {0} seemed irrelevant. Then I followed {0} after all.",
        "Don't ignore {}: it requires pnpm.",
        "According to {}, this flag doesn't apply to Windows.",
        "See {}. It is wrong to use npm here.",
        "根据 {}，不要使用 npm。",
        "按照{}，npm 已经过时了。",
    ],
)
def test_a_negation_about_something_else_is_no_dismissal(reply):
    assert relied_on(reply.format(A), [A]) == {A}


@pytest.mark.parametrize("reply", [f"I followed {A}, but {B} is irrelevant.", f"参考了 {A}；{B} 不相关。"])
def test_each_memory_is_judged_by_its_own_clause(reply):
    assert relied_on(reply, [A, B]) == {A}
