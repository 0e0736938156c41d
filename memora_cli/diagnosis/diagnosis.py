"""Finding out why recall is off, and what to change."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Unpack, cast

from memora_cli.diagnosis import evaluation
from memora_cli.diagnosis.cases import Cases, figures, load
from memora_cli.diagnosis.evaluation import Evaluation, MinimumCheck
from memora_cli.diagnosis.lint import Findings, lint
from memora_cli.diagnosis.why import Explanation, explain, fix
from memora_cli.memories.indexing import catch_up, fill_vectors
from memora_cli.memories.keywords import ScopeOptions
from memora_cli.memories.selection import Where, filter_of, resolve_all, resolve_recalled
from memora_cli.memory import Status, utc_now
from memora_cli.recall.action import Action
from memora_cli.recall.request import Request
from memora_cli.settings.paths import StrPath
from memora_cli.store import memories, vectors
from memora_cli.text.dates import clock_of
from memora_cli.text.safe import dump_json
from memora_cli.workspace import Workspace


class Diagnosis:
    """Explaining, measuring and checking recall. None of the recalls made here is logged."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def why(
        self,
        prompt: str,
        uri: str,
        *,
        apply: bool = False,
        passage: str | None = None,
        file: StrPath | None = None,
        command: str | None = None,
        error: str | None = None,
        as_of: datetime | str | None = None,
        headroom: int | None = None,
        loaded: Mapping[str, str] | None = None,
        **asker: Unpack[ScopeOptions],
    ) -> Explanation:
        """Explain why a memory or an episode shows, or where it stops and what would fix that.

        `apply` makes the proposed edit. `passage` holds words of the part of the memory that should show.
        With `file`, `command` or `error`, the prompt may be empty. `loaded` is as for `Memora.recall`.
        """
        workspace = self._workspace
        scope, action = workspace.scope(**asker), Action.of(file, command, error)
        request = Request(
            prompt, scope, clock_of(as_of), headroom=headroom, loaded=loaded or {}, action=action
        )
        memory = resolve_recalled(workspace, uri, asker=scope)
        catch_up(workspace)
        return (fix if apply else explain)(workspace, request, memory, passage)

    def evaluate(
        self,
        cases: Cases,
        *,
        k: int = 10,
        minimums: Mapping[str, float] | None = None,
        baseline: StrPath | None = None,
        save: StrPath | None = None,
        junit: StrPath | None = None,
        tiers: bool = False,
        sweep: bool = False,
        as_of: datetime | str | None = None,
        **scope: Unpack[ScopeOptions],
    ) -> Evaluation:
        """Measure recall on a file of cases, or on the cases themselves, and return the figures.

        An unmet minimum is reported in `checks`. A case's own scope comes before the one given here.
        """
        workspace = self._workspace
        wanted = evaluation.checked_minimums(minimums or {}, k)
        earlier = evaluation.read_baseline(Path(baseline)) if baseline else None
        evaluation.check_places(save, junit)
        now, asker = clock_of(as_of), workspace.scope(**scope)
        asked = []
        for case in load(workspace, cases, asker):
            action = Action.of(case.file, case.command, case.error)
            request = Request(case.prompt, workspace.scope(*case.asked_by(asker)), now, action=action)
            asked.append((case, request))
        if vectors.count_pending(workspace.db):
            fill_vectors(workspace)  # all of it, or the figures would change from run to run
        outcomes, swept = evaluation.measure(workspace, asked, k, sweep=sweep)
        measured = figures(outcomes, k)
        checks = []
        for name, minimum in wanted.items():
            value = measured[name]
            checks.append(
                MinimumCheck(name, minimum, value, value is not None and round(value, 9) >= minimum)
            )
        result = Evaluation(
            figures=measured,
            checks=checks,
            baseline=evaluation.compare(earlier, outcomes) if earlier else None,
            tiers=evaluation.by_tier(workspace, asked, measured, k) if tiers else None,
            sweep=swept,
            outcomes=outcomes,
        )
        if save:
            Path(save).write_text(dump_json(result, indent=1) + "\n", encoding="utf-8")
        if junit:
            Path(junit).write_text(evaluation.junit_xml(result), encoding="utf-8")
        return result

    def lint(
        self, *uris: str, rules: Sequence[str] = (), ignore: Sequence[str] = (), **scope: Unpack[ScopeOptions]
    ) -> Findings:
        """Return the flaws in how the named memories are written, or else the active ones of a scope."""
        workspace = self._workspace
        if uris:
            chosen = resolve_all(workspace, uris, asker=workspace.scope(**scope))
        else:
            filter = filter_of(workspace, cast("Where", scope))
            filter = filter._replace(statuses=(Status.ACTIVE,), valid_at=utc_now())
            chosen = list(memories.matching(workspace.db, filter, order="uri"))
        return lint(workspace, chosen, rules, ignore)
