"""Deciding which regions go in: the required ones, then the others by priority."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from memora_cli.context.regions import Region
from memora_cli.errors import InputError, SettingsError
from memora_cli.memory import iso
from memora_cli.settings.context import ContextSettings
from memora_cli.store.conversations import Conversation

SELECTED, EMPTY, EXPIRED, DUPLICATE, OVER = "selected", "empty", "expired", "duplicate", "budget_exceeded"


class TooLarge(InputError):
    """The required regions alone are over the budget."""


class Budget(NamedTuple):
    tokens: int
    source: str
    """`window`, `conversation`, or `overflow` after the provider refused a larger request."""


class Judged(NamedTuple):
    region: Region
    verdict: str
    detail: str | None = None


def budget_of(settings: ContextSettings, conversation: Conversation) -> Budget:
    window = settings.window_tokens - settings.output_tokens
    if window <= 0:
        raise SettingsError(
            f"context.output_tokens ({settings.output_tokens}) leaves nothing of context.window_tokens "
            f"({settings.window_tokens}) for the request. Lower the first, or raise the second."
        )
    if conversation.token_limit and conversation.token_limit < window:
        return Budget(conversation.token_limit, "conversation")
    return Budget(window, "window")


def judge(regions: Sequence[Region], budget: Budget, now: datetime) -> list[Judged]:
    """Every region with its verdict, in the order of judging. A small one may follow one too large."""
    judged: list[Judged] = []
    holders: dict[str, Region] = {}
    room, history_is_cut = budget.tokens, False
    for region in sorted(regions, key=lambda one: (not one.required, -one.priority, -one.number)):
        objection = _objection(region, holders, now)
        if not objection and not region.required:
            if region.number and history_is_cut:  # a gap in the conversation would mislead
                objection = OVER, "later messages did not fit"
            elif region.tokens > room:
                objection = OVER, f"{max(room, 0):,} tokens were left"
                history_is_cut |= bool(region.number)
        if not objection:
            room -= region.tokens
            holders |= dict.fromkeys(region.keys, region)
        judged.append(Judged(region, *objection) if objection else Judged(region, SELECTED))
    if room < 0:
        raise _too_large(selected(judged), budget)
    return judged


def selected(judged: Sequence[Judged]) -> list[Region]:
    return [one.region for one in judged if one.verdict == SELECTED]


def room_for(priority: int, regions: Sequence[Region], budget: Budget, now: datetime) -> int:
    """The tokens that are left by the time that a further region of this priority is judged."""
    ahead = [region for region in regions if region.required or region.priority >= priority]
    return budget.tokens - sum(region.tokens for region in selected(judge(ahead, budget, now)))


def _objection(region: Region, holders: dict[str, Region], now: datetime) -> tuple[str, str | None] | None:
    if region.omission:
        return region.omission
    if not region.tokens:
        return EMPTY, None
    if region.expires_at and region.expires_at <= now:
        return EXPIRED, f"at {iso(region.expires_at)}"
    if holder := next((holders[key] for key in region.keys if key in holders), None):
        return DUPLICATE, f"of {holder.name} ({holder.source})"
    return None


def _too_large(required: Sequence[Region], budget: Budget) -> TooLarge:
    largest_first = sorted(required, key=lambda region: -region.tokens)
    named = ", ".join(f"{one.name} ({one.source}) {one.tokens:,}" for one in largest_first)
    remedy = "--token-limit" if budget.source == "conversation" else "context.window_tokens"
    return TooLarge(
        f"the required regions need {sum(one.tokens for one in required):,} tokens, and the budget is "
        f"{budget.tokens:,}: {named}. Shorten them, or raise {remedy}."
    )
