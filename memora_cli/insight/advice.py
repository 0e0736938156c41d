"""Reading a report: each symptom, what it means, and the command that acts on it.

Memories come before settings, since most trouble with recall lies in how a memory is written.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from memora_cli.insight.analytics import MIN_SHOWN, Advice, Band, Report
from memora_cli.insight.commands import command, name_of, why_command
from memora_cli.memory import Status
from memora_cli.recall.log import replay
from memora_cli.recall.result import Recall
from memora_cli.store import log, memories, usage
from memora_cli.store.database import Database
from memora_cli.store.usage import Period
from memora_cli.text.safe import count
from memora_cli.text.tokens import has_han
from memora_cli.workspace import Workspace

_CONNECTABLE = ("claude-code", "codex")
_REPLAYED = 200
"""Symptoms that only a trace shows are looked for in this many of the newest recalls."""
_ENOUGH = 20
_OFTEN = 0.05
_LOW_USE = 0.25
_CLEAR_SEPARATION = 0.02
_JUST_BELOW = 0.05
_REPEATED = 3
_USES_KEPT = 0.9
_NOISE_CUT = 0.25


def advise(workspace: Workspace, period: Period, report: Report) -> tuple[Advice, ...]:
    db = workspace.db
    recent = [
        replay(db, past.query_id)
        for past in usage.past(db, period, _REPLAYED)
        if past.prompt and past.merged and past.outcome == "complete"
    ]
    return (
        *_health(report, workspace.settings.recall.safety.timeout_ms),
        *_wiring(db, period, report),
        *_noisy_memory(db, report),
        *_near_miss(db, recent),
        *_chinese(recent),
        *_never_shown(db, report),
        *_noise(report),
    )


def _health(report: Report, timeout_ms: int) -> Iterator[Advice]:
    recalls = count(report.queries, "recall")
    if report.degraded > _OFTEN * report.queries:
        text = f"{report.degraded:,} of {recalls} lacked the embedder or some vectors. Find out why."
        yield Advice("degraded", text, command("status"))
    if report.skipped > _OFTEN * report.queries:
        text = f"{report.skipped:,} of {recalls} passed the deadline and showed nothing. Allow more time."
        longer = str(min(2 * timeout_ms, 600_000))
        yield Advice("skipped", text, command("config", "set", "recall.safety.timeout_ms", longer))


def _wiring(db: Database, period: Period, report: Report) -> Iterator[Advice]:
    for channel in report.channels:
        if channel.status != "unmeasured" or not channel.shown:
            continue
        text = (
            f"{channel.channel} was shown {count(channel.shown, 'memory')} and has never reported a use, "
            "so nothing says whether they helped. "
        )
        if channel.channel in _CONNECTABLE:
            text += "Connect it again, with the hook that reports the memories a reply cites."
            yield Advice("unmeasured", text, command("agent", "connect", channel.channel))
        elif last := usage.last_to_show(db, period._replace(channel=channel.channel)):
            text += "When a memory helps, pass the query id back. For its last recall that would be:"
            yield Advice("unmeasured", text, command("use", last, log.shown(db, last)[0].uri))


def _noisy_memory(db: Database, report: Report) -> Iterator[Advice]:
    if report.noisiest and (worst := report.noisiest[0]).shown >= MIN_SHOWN:
        text = (
            f"{worst.uri} was ignored {worst.shown - worst.used:,} times of {worst.shown:,}. "
            "Keep it to one topic, and give it a narrower trigger and terms."
        )
        yield Advice("noisy_memory", text, command("lint", name_of(db, worst.id, worst.uri)))


def _near_miss(db: Database, recent: Sequence[Recall]) -> Iterator[Advice]:
    """The memory that most often came first and still fell just short, as it is written today."""
    misses: dict[str, list[Recall]] = defaultdict(list)
    for recall in recent:
        best = recall.candidates[0]
        if best.reason == "threshold" and recall.threshold - best.score <= _JUST_BELOW:
            misses[best.id].append(recall)
    repeated = [
        (memory, since)
        for memory in memories.by_ids(db, misses).values()
        if memory.status is Status.ACTIVE and memory.updated_at
        if len(since := [one for one in misses[memory.id] if one.at >= memory.updated_at]) >= _REPEATED
    ]
    if repeated:
        memory, recalls = max(repeated, key=lambda pair: len(pair[1]))
        example = min(recalls, key=lambda recall: len(recall.prompt))
        text = (
            f"{memory.uri} came first and was withheld just below the threshold {len(recalls)} times. "
            "If it was the right one, improve it before you lower the threshold."
        )
        name = name_of(db, memory.id, memory.uri)
        yield Advice("near_miss", text, why_command(example.prompt, name, example.scope))


def _chinese(recent: Sequence[Recall]) -> Iterator[Advice]:
    bests = [recall.candidates[0] for recall in recent if has_han(recall.prompt) and recall.shown]
    wordless = sum(not any(map(has_han, best.cues)) for best in bests)
    if len(bests) >= MIN_SHOWN and wordless > len(bests) / 2:
        text = (
            f"For {wordless} of {len(bests)} recent Chinese prompts the best memory shared no Chinese word, "
            "so the exact and lexical stages had little to go on. Add Chinese terms."
        )
        yield Advice("chinese_terms", text, command("lint", "--rule", "one-language", "--rule", "no-terms"))


def _never_shown(db: Database, report: Report) -> Iterator[Advice]:
    if report.never_shown and report.queries >= _ENOUGH:
        first = report.never_shown[0]
        text = (
            f"{count(report.never_shown_total, 'memory')} never showed. If you needed one, its trigger and "
            "terms don't match how the work is described; `memora why PROMPT URI` proposes terms. "
            "Start with the most important."
        )
        yield Advice("never_shown", text, command("lint", name_of(db, *first)))


def _noise(report: Report) -> Iterator[Advice]:
    """A higher threshold is advised only where the log shows that it would cut noise and spare uses."""
    blurred = [
        channel
        for channel in report.channels
        if channel.separation is not None and channel.separation < _CLEAR_SEPARATION
    ]
    if blurred:
        names = ", ".join(f"{channel.channel} ({channel.separation:+.2f})" for channel in blurred)
        text = (
            f"Scores don't tell used memories from ignored ones on {names}. "
            "Don't lower the threshold: make the memories more specific, then look again."
        )
        yield Advice("low_separation", text, command("lint"))
    used = sum(band.used for band in report.histogram)
    shown = used + sum(band.ignored for band in report.histogram)
    if shown < _ENOUGH or used >= _LOW_USE * shown:
        return
    text = f"Channels that report use had {used:,} of {shown:,} shown memories used. "
    if not blurred and (higher := _higher_threshold(report.histogram, report.threshold)):
        threshold, uses, noise = higher
        text += (
            f"A threshold of {threshold:.2f} would have withheld {noise:,} ignored and {uses:,} used ones."
        )
        setting = "recall.display.min_display_score", f"{threshold:.2f}"
        yield Advice("low_use", text, command("config", "set", *setting))
    elif not blurred:
        text += "Make their triggers more specific, so that fewer unrelated prompts match."
        yield Advice("low_use", text, command("lint"))


def _higher_threshold(histogram: Sequence[Band], current: float) -> tuple[float, int, int] | None:
    """The highest that keeps nearly every use, with the used and ignored memories below it."""
    used, ignored = sum(band.used for band in histogram), sum(band.ignored for band in histogram)
    best = None
    uses = noise = 0
    for band in histogram:
        if used < _REPEATED or uses > (1 - _USES_KEPT) * used:
            break
        if noise >= _NOISE_CUT * ignored and (best is None or noise > best[2]):
            best = band.score, uses, noise
        uses, noise = uses + band.used, noise + band.ignored
    return best if best and best[0] > current else None
