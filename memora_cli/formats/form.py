"""The form that `memora edit` opens."""

from memora_cli.formats.memory_file import changes_in, form_of

__all__ = ["changes_in", "form_of"]
