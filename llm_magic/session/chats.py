"""A named conversation, in which running a cell again replaces that cell's turns."""

from msgspec import Struct

from llm_magic.core.messages import Message
from llm_magic.session.scope import Scope


class _Turn(Struct):
    cell: str | None
    run: str
    messages: list[Message]


class Chat:
    def __init__(self) -> None:
        self._turns: list[_Turn] = []

    def history(self, scope: Scope) -> list[Message]:
        """What comes before the turn that this cell is about to take."""
        return [message for turn in self._turns[: self._place(scope)] for message in turn.messages]

    def add(self, scope: Scope, messages: list[Message]) -> None:
        self._turns.insert(self._place(scope), _Turn(scope.cell, scope.run, messages))
        self._turns = [turn for turn in self._turns if not _is_outdated(turn, scope)]

    def _place(self, scope: Scope) -> int:
        if scope.cell is not None:
            own = [index for index, turn in enumerate(self._turns) if turn.cell == scope.cell]
            if own:
                return own[0] if _is_outdated(self._turns[own[0]], scope) else own[-1] + 1
        return len(self._turns)


def _is_outdated(turn: _Turn, scope: Scope) -> bool:
    return turn.cell is not None and turn.cell == scope.cell and turn.run != scope.run
