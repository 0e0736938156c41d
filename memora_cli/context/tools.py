"""A page of a text that is too large for a request."""

from typing import NamedTuple

from memora_cli.context.regions import material
from memora_cli.text.estimate import estimate_tokens


class ReferencePage(NamedTuple):
    """A part of a text that a request gave only as a reference."""

    reference: str
    text: str
    offset: int
    total_chars: int

    @property
    def next_offset(self) -> int | None:
        end = self.offset + len(self.text)
        return end if end < self.total_chars else None

    def to_json(self) -> dict[str, object]:
        return self._asdict() | {"next_offset": self.next_offset}

    def for_model(self) -> str:
        place = f"Characters {self.offset} to {self.offset + len(self.text)} of {self.total_chars}."
        if self.next_offset:
            place += f' For more, read the reference "{self.reference}" from offset {self.next_offset}.'
        return f"{material('reference', self.text, self.reference)}\n{place}"

    def within(self, tokens: int) -> "ReferencePage":
        """Return the page, cut short until it has at most that many tokens."""
        text = self.text
        while len(text) > 1 and (needed := estimate_tokens(text)) > tokens:
            text = text[: max(1, len(text) * tokens // needed - 1)]
        return self._replace(text=text)
