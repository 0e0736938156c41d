"""The advice that follows from a report, each piece with the command that acts on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from memora_cli.diagnosis.report import Advice, Report
from memora_cli.memory import Status, utc_now
from memora_cli.recall.log import replay
from memora_cli.recall.result import Recall
from memora_cli.store import memories, usage
from memora_cli.store.database import Database
from memora_cli.store.memories import name_of
from memora_cli.store.usage import MIN_SHOWN, MIN_USED, LogFilter, ScoreBand
from memora_cli.text.commands import command, prompt_command, scope_flags
from memora_cli.text.safe import count
from memora_cli.text.tokens import has_han
from memora_cli.workspace import Workspace

_AGENTS = ("claude-code", "codex", "copilot", "cursor", "gemini", "opencode", "qwen")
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


def advise(workspace: Workspace, period: LogFilter, report: Report) -> tuple[Advice, ...]:
    """Return advice on each symptom. Memories come before settings: most trouble lies in their wording."""
    db = workspace.db
    recent = [
        replay(db, past.query_id)
        for past in usage.recalls(db, period, _REPLAYED)
        if past.prompt and past.merged and past.outcome == "complete"
    ]
    return (
        *_missing_cues(db, period),
        *_incomplete_recalls(report, workspace.settings.recall.safety.timeout_ms),
        *_unreported_use(db, period, report),
        *_costly_memory(db, report),
        *_noisy_memory(db, report),
        *_near_miss(db, recent),
        *_chinese_terms(recent),
        *_never_shown(db, report),
        *(list(_low_separation(report)) or _low_use(report)),
    )


def _missing_cues(db: Database, period: LogFilter) -> Iterator[Advice]:
    if lacking := usage.without_examples(db, period, utc_now()):
        text = (
            f"Examples of the prompts that call for a memory help recall most, and "
            f"{count(lacking, 'memory')} {'has' if lacking == 1 else 'have'} none. "
            "Have a model write them, once."
        )
        flags = ("--project", period.project) if period.project else ()
        yield Advice("no_cues", text, command("enrich", *flags))


def _incomplete_recalls(report: Report, timeout_ms: int) -> Iterator[Advice]:
    recalls = count(report.queries, "recall")
    if report.degraded > _OFTEN * report.queries:
        text = f"{report.degraded:,} of {recalls} lacked the embedder or some vectors. Find out why."
        yield Advice("degraded", text, command("status"))
    if report.skipped > _OFTEN * report.queries:
        text = f"{report.skipped:,} of {recalls} passed the deadline and showed nothing. Allow more time."
        longer = str(min(2 * timeout_ms, 600_000))
        yield Advice("skipped", text, command("config", "set", "recall.safety.timeout_ms", longer))


def _unreported_use(db: Database, period: LogFilter, report: Report) -> Iterator[Advice]:
    judged = usage.channels_with_model(db)
    for channel in report.channels:
        name = channel.channel
        if channel.status != "unmeasured" or not channel.shown or name in judged:
            continue
        text = f"Nothing says whether the {count(channel.shown, 'memory')} shown to {name} helped. "
        if name not in _AGENTS:
            query_id, uri = usage.last_shown(db, period._replace(channel=name))
            text += "When a memory helps, pass the query id back. For its last recall that would be:"
            yield Advice("unmeasured", text, command("use", query_id, uri))
        elif not report.learning:
            text += "Agents seldom cite what they use, but a model can judge that as it learns from sessions."
            yield Advice("unmeasured", text, command("init", "--keep-learning"))


def _costly_memory(db: Database, report: Report) -> Iterator[Advice]:
    for memory in report.costliest:
        if memory.wrong >= max(_REPEATED, 2 * memory.helped):
            text = (
                f"{memory.uri} cost {memory.tokens:,} tokens, and was judged wrong {memory.wrong:,} times of "
                f"{memory.shown:,}. Shorten it and narrow its cues, or archive it."
            )
            yield Advice("costly_memory", text, command("lint", name_of(db, memory.id, memory.uri)))
            return


def _noisy_memory(db: Database, report: Report) -> Iterator[Advice]:
    if report.noisiest and (worst := report.noisiest[0]).shown >= MIN_SHOWN:
        text = (
            f"{worst.uri} was ignored {worst.shown - worst.used:,} times of {worst.shown:,}. "
            "Keep it to one topic, and give it a narrower trigger and terms."
        )
        yield Advice("noisy_memory", text, command("lint", name_of(db, worst.id, worst.uri)))


def _near_miss(db: Database, recent: Sequence[Recall]) -> Iterator[Advice]:
    """Name the memory that most often came first and still fell just short, as it is written today."""
    misses: dict[str, list[Recall]] = defaultdict(list)
    for recall in recent:
        best = recall.candidates[0]
        if best.reason == "threshold" and recall.threshold - best.score <= _JUST_BELOW:
            misses[best.id].append(recall)
    repeated = []
    for memory in memories.by_ids(db, misses).values():
        if memory.status is Status.ACTIVE and memory.updated_at:
            since_edit = [recall for recall in misses[memory.id] if recall.at >= memory.updated_at]
            if len(since_edit) >= _REPEATED:
                repeated.append((memory, since_edit))
    if repeated:
        memory, recalls = max(repeated, key=lambda pair: len(pair[1]))
        example = min(recalls, key=lambda recall: len(recall.prompt))
        text = (
            f"{memory.uri} came first and was withheld just below the threshold {len(recalls)} times. "
            "If it was the right one, improve it before you lower the threshold."
        )
        name = name_of(db, memory.id, memory.uri)
        why = prompt_command("why", example.prompt, name, flags=scope_flags(example.scope))
        yield Advice("near_miss", text, why)


def _chinese_terms(recent: Sequence[Recall]) -> Iterator[Advice]:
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
            f"{count(report.never_shown_total, 'memory')} never showed, which is right while no work calls "
            "for them. If you needed one, `memora why PROMPT URI` proposes a cue. "
            "Start with the most important."
        )
        yield Advice("never_shown", text, command("lint", name_of(db, *first)))


def _low_separation(report: Report) -> Iterator[Advice]:
    blurred = [
        f"{channel.channel} ({channel.separation:+.2f})"
        for channel in report.channels
        if channel.separation is not None and channel.separation < _CLEAR_SEPARATION
    ]
    if blurred:
        text = (
            f"Scores don't tell used memories from ignored ones on {', '.join(blurred)}. "
            "Don't lower the threshold: make the memories more specific, then look again."
        )
        yield Advice("low_separation", text, command("lint"))


def _low_use(report: Report) -> Iterator[Advice]:
    """Count only what would still show today, so that advice once taken is not repeated."""
    bands = [band for band in report.histogram if band.reaches(report.threshold)]
    used = sum(band.used for band in bands)
    shown = used + sum(band.ignored for band in bands)
    if shown < _ENOUGH or used >= _LOW_USE * shown:
        return
    text = f"Only {used:,} of {shown:,} shown memories were used. "
    if cut := _noise_below_uses(bands):
        threshold = f"{cut.score:.2f}"
        text += (
            f"A threshold of {threshold} would have withheld {cut.ignored:,} ignored and {cut.used:,} used."
        )
        yield Advice("low_use", text, command("config", "set", "recall.display.min_display_score", threshold))
    else:
        text += "Make their triggers more specific, so that fewer unrelated prompts match."
        yield Advice("low_use", text, command("lint"))


def _noise_below_uses(bands: Sequence[ScoreBand]) -> ScoreBand | None:
    """Return the lowest threshold that cuts the most noise and keeps nearly every use, with what it cuts."""
    used, ignored = sum(band.used for band in bands), sum(band.ignored for band in bands)
    safe = []
    cut_used = cut_ignored = 0
    for band in bands:
        if used - cut_used >= _USES_KEPT * used and cut_ignored >= _NOISE_CUT * ignored:
            safe.append(ScoreBand(band.score, cut_used, cut_ignored))
        cut_used += band.used
        cut_ignored += band.ignored
    return max(safe, key=lambda cut: cut.ignored) if safe and used >= MIN_USED else None
