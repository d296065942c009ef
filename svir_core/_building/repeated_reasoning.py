"""Reasoning that a server sends twice."""

from .._values.jsontext import well_formed


class RepeatedReasoning:
    """Drops the second copy when a server sends reasoning both as text and as a summary.

    Whichever kind arrives first is delivered at once. The other kind is held until the reasoning
    ends, because only then can a copy be told from a real summary.
    """

    def __init__(self) -> None:
        self.held: list[tuple[str, str]] = []
        self._is_summary_first: bool | None = None

    def holds(self, source: str, text: str, is_summary: bool) -> bool:
        """Hold `text` back if it is of the kind that arrived second, and say whether it was."""
        if self._is_summary_first is None:
            self._is_summary_first = is_summary
        if is_summary == self._is_summary_first:
            return False
        self.held.append((source, text))
        return True

    def release(self, delivered: str) -> list[tuple[str, str]]:
        """Return the (source, text) pairs to deliver: none, if they only repeat `delivered`."""
        held, self.held = self.held, []
        # Servers put white space between the parts of a summary, or not.
        held_text = well_formed("".join(text for _, text in held))
        return [] if "".join(held_text.split()) == "".join(delivered.split()) else held
