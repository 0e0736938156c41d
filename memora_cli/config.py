"""Reading and changing settings, one by one or as a tier."""

import builtins
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import InputError
from memora_cli.models.service import Models
from memora_cli.settings import tiers
from memora_cli.settings.fields import Value
from memora_cli.settings.load import load
from memora_cli.settings.recall import DEFAULT_RERANKER
from memora_cli.settings.schema import KEYS, Settings, known, parse
from memora_cli.settings.tiers import HOW_TO_ADD_ENDPOINT, Difference, Tier
from memora_cli.workspace import Workspace


class Setting(NamedTuple):
    """One setting, with the value in force."""

    key: str
    value: Value
    default: Value
    source: str
    """`default`, `file`, a variable's name, or `--set`."""
    help: str


class SettingChange(NamedTuple):
    """A setting's value before and after a change."""

    key: str
    before: Value
    after: Value


class TierChange(NamedTuple):
    """What setting a tier changed, or would change."""

    before: str
    tier: str
    settings: builtins.list[SettingChange]
    """Every key that a tier sets, changed or not."""
    dry_run: bool
    advice: builtins.list[str]


class TierReport(NamedTuple):
    """The tier that the settings are nearest to, and how they differ from it."""

    tier: str
    auto: bool
    lean: bool
    exact: bool
    """False where `tier` is only the nearest one."""
    differences: builtins.list[Difference]
    warnings: builtins.list[str]


class Config:
    """Read and change settings. A bad value in the file stops none of this, so that it can be mended."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @property
    def problems(self) -> builtins.list[str]:
        """Return each value that cannot be used, with its remedy."""
        return self._workspace.loaded.problems

    def get(self, key: str) -> Value:
        """Return the value in force for a dotted key."""
        return self._settings[key]

    def list(self, prefix: str = "") -> builtins.list[Setting]:
        """Return the settings whose keys start with a prefix."""
        keys = [key for key in KEYS if key.startswith(prefix)] or [known(prefix)]
        sources = self._workspace.loaded.sources
        return [
            Setting(key, self.get(key), KEYS[key].default, sources.get(key, "default"), KEYS[key].help)
            for key in keys
        ]

    def set(self, key: str, value: object) -> SettingChange:
        """Check a value and write it to the file, keeping the file's comments."""
        return self._write({key: parse(key, value)})[0]

    def unset(self, key: str) -> SettingChange:
        """Remove a key from the file, so that its default holds."""
        return self._write({known(key): None})[0]

    def tier(self) -> TierReport:
        """Return the nearest tier and what differs from it."""
        tier = tiers.nearest(self._settings)
        differences = tiers.differences(self._settings, tier)
        return TierReport(*tier, not differences, differences, tiers.traps(self._settings))

    def tiers(self) -> dict[str, dict[str, Value]]:
        """Return what each tier sets."""
        return {name: Tier(name).values() for name in tiers.TIERS}

    def set_tier(
        self, name: str, *, auto: bool = False, lean: bool = False, dry_run: bool = False
    ) -> TierChange:
        """Write all the settings of a tier to the file, and return what changed."""
        tier = Tier(name.strip().lower().replace("-", "_"), auto, lean)
        if tier.name not in tiers.TIERS:
            raise InputError(f"there is no tier {name!r}. Choose one of {', '.join(tiers.TIERS)}.")
        before = tiers.label(self._settings)
        after = self._settings.changed(tier.values())
        advice = _quality_advice(after, self._workspace.paths.cache) if tier.name == "quality" else []
        changes = self._write(tier.values(), dry_run=dry_run)
        return TierChange(before, str(tier), changes, dry_run, advice)

    @property
    def _settings(self) -> Settings:
        return self._workspace.loaded.settings

    def _write(
        self, values: Mapping[str, Value | None], *, dry_run: bool = False
    ) -> builtins.list[SettingChange]:
        from memora_cli.settings.file import write_values

        workspace, loaded = self._workspace, self._workspace.loaded
        after = {key: KEYS[key].default if value is None else value for key, value in values.items()}
        if any("injection_hybrid_" in key for key in after):
            self._settings.changed(after)  # refuses a range that is out of order
        changes = [SettingChange(key, self.get(key), value) for key, value in after.items()]
        for key, value in after.items():
            if (source := loaded.sources.get(key, "file")) not in ("file", "CI") and self.get(key) != value:
                workspace.notify(
                    f"{source} overrides the file, so {key} stays {self.get(key)} while it is given."
                )
        if not dry_run:
            write_values(workspace.paths.config, values)
            overrides = {key: self.get(key) for key, source in loaded.sources.items() if source == "--set"}
            workspace.close()
            workspace.loaded = load(workspace.paths.config, overrides, workspace.environ)
        return changes


def lacks_reranker(settings: Settings, cache: Path) -> bool:
    """Tell whether the settings call for the local reranker, and it has yet to be fetched."""
    if settings.reranker.strategy != "hybrid":
        return False
    models = Models(settings, cache).installed()
    return not any(model.role == "reranker" and model.configured and model.ready for model in models)


def _quality_advice(settings: Settings, cache: Path) -> list[str]:
    """Say what the quality tier gains and costs, and what it still needs."""
    advice = [
        "A cross-encoder rereads the few candidates near the threshold, so more of the right memories show. "
        "In return, it is a little less quiet, blocks are larger, and a recall takes a few times as long."
    ]
    if lacks_reranker(settings, cache):
        size = " of about 490 MB" if settings.reranker.model == DEFAULT_RERANKER else ""
        advice.append(f"That needs the reranker, one download{size}: `memora model pull --reranker`.")
    if not settings.llm.has_endpoint:
        advice.append(f"Recall makes no LLM call: {settings.llm.why_no_endpoint}. {HOW_TO_ADD_ENDPOINT}")
    return advice
