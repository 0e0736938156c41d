"""Everything that `memora_cli` exports: `Memora`, each type that it takes or returns, and the errors."""

# mypy: implicit-reexport
# ruff: noqa: F401

from memora_cli.config import Config, Setting, SettingChange, TierChange, TierReport
from memora_cli.context.arrange import Compiled, Manifest, ManifestEntry, ManifestHits, Preview
from memora_cli.context.ask import Answer
from memora_cli.context.context import CompileOptions, Context, Personas, TurnOptions
from memora_cli.context.frameworks import Frameworks, ListedFramework
from memora_cli.context.history import ReferencePage
from memora_cli.context.knowledge import Document, DocumentAdded, Fact, Knowledge
from memora_cli.context.provider import Delivery
from memora_cli.diagnosis.analytics import Analytics, CallerOptions, DateRange, Stats
from memora_cli.diagnosis.cases import Case, Outcome
from memora_cli.diagnosis.diagnosis import Diagnosis
from memora_cli.diagnosis.evaluation import BaselineComparison, Evaluation, MinimumCheck, Sweep
from memora_cli.diagnosis.feedback import Feedback, Use
from memora_cli.diagnosis.lint import Finding, Findings
from memora_cli.diagnosis.report import Advice, Cost, PeriodFigures, Report
from memora_cli.diagnosis.upkeep import Health, Upkeep
from memora_cli.diagnosis.why import Explanation, Proposal
from memora_cli.errors import (
    CheckFailed,
    Conflict,
    InputError,
    MemoraError,
    ModelError,
    ModelLate,
    NotFound,
    ProviderError,
    SettingsError,
    StoreDamaged,
    StoreError,
)
from memora_cli.facade import Memora
from memora_cli.history.conversations import ConversationDeleted, ConversationRecord, MessagesAdded
from memora_cli.history.past_sessions import PastSession, RecentEvent
from memora_cli.history.updating import HistoryUpdate
from memora_cli.learning.background import Spending
from memora_cli.learning.conversations import Conversations, Learned, LearningPlan
from memora_cli.learning.evolution import Evolved
from memora_cli.learning.grounds import Evidence
from memora_cli.learning.review import Learning, PendingFind, Retired, Review, ReviewOutcome
from memora_cli.memories.backups import Backups, Restored, Saved
from memora_cli.memories.enrichment import Enriched, Enrichment, EnrichmentPlan
from memora_cli.memories.graph import Branch, Graph, Link
from memora_cli.memories.keywords import AddOptions, MemoryFields, RecallOptions, ScopeOptions
from memora_cli.memories.memories import Added, Deleted, Memories
from memora_cli.memories.projects import ProjectMerge, Projects
from memora_cli.memories.selection import Where
from memora_cli.memory import Collection, Example, Memory, MemoryType, Scope, Status
from memora_cli.models.service import ModelInfo, WorkerStatus
from memora_cli.recall.action import Action
from memora_cli.recall.result import Candidate, Hit, Reading, Recall, Routing
from memora_cli.recall.search import Match
from memora_cli.settings.paths import Paths
from memora_cli.settings.tiers import Difference
from memora_cli.store.conversations import Conversation, ConversationSummary, Message, Role, Scene
from memora_cli.store.evolution import Projection, Relation, RelationKind, RelationState
from memora_cli.store.feedback import QueryKey, Verdict
from memora_cli.store.finds import Extraction, Find, FindAction, Place
from memora_cli.store.frameworks import FrameworkTarget, FrameworkVersion
from memora_cli.store.hidden import HiddenPassage
from memora_cli.store.message_search import MessageMatch
from memora_cli.store.personas import Persona
from memora_cli.store.projects import Project
from memora_cli.store.snapshots import Backup
from memora_cli.store.usage import (
    ActionCounts,
    ChannelFigures,
    DailyCounts,
    LoggedRecall,
    MemoryUsage,
    ScoreBand,
    UnshownMemory,
)
from memora_cli.store.versions import Version
from memora_cli.sync.files import Files
from memora_cli.sync.report import ImportConflict, Imported, ImportedMemory, SourceState, Synced
from memora_cli.sync.sources import Sources
