"""The former home of `ACTION`."""

from memora_cli.memories.enrichment import ACTION as ACTION
from memora_cli.memories.enrichment.cues import lacking as lacking
