"""Files of prompts."""

from memora_cli.formats.json_records import read_prompt_records, read_prompts

__all__ = ["read_prompt_records", "read_prompts"]
