"""Reasoning that a server sends twice."""

from .._values.jsontext import well_formed


class SaidTwice:
    """Some servers send their reasoning twice: as its text, and as a summary that is the same.

    Whichever comes first is delivered as it comes. The other is held until the reasoning ends.
    """

    def __init__(self) -> None:
        self.held: list[tuple[str, str]] = []
        self._is_summary_first: bool | None = None

    def holds(self, source: str, text: str, is_summary: bool) -> bool:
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
        said_again = well_formed("".join(text for _, text in held))
        return [] if "".join(said_again.split()) == "".join(delivered.split()) else held
