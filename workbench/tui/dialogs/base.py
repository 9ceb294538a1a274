"""What the dialogs share."""

from typing import TypeVar

from textual.screen import ModalScreen

Answer = TypeVar("Answer")


class Dialog(ModalScreen[Answer]):
    def action_answer(self, answer: Answer) -> None:
        """Two keys that arrive together can both reach it, and the second must not close the screen beneath."""
        if self.is_active:
            self.dismiss(answer)
