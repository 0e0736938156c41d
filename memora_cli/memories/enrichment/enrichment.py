"""The former home of `Enrichment`."""

from memora_cli.memories.enrichment import Enriched as Enriched
from memora_cli.memories.enrichment import Enrichment as Enrichment
from memora_cli.memories.enrichment import EnrichmentPlan as EnrichmentPlan
