"""What a run shows of itself."""

from collections.abc import Iterable
from dataclasses import dataclass

from rich.progress import track

from ..io import terminal
from ..models.settings import SELECTION_NAMES, Protocol
from .loop import best_epoch


@dataclass(frozen=True)
class Progress:
    protocol: Protocol
    is_shown: bool  # of several processes, only the first speaks

    def say(self, message: str) -> None:
        if self.is_shown:
            terminal.say(message)

    def begin(self, epochs_done: int) -> None:
        if epochs_done:
            self.say(f"resuming after epoch {epochs_done}")
        chosen_on = SELECTION_NAMES[self.protocol.select]
        self.say(f"choosing the epoch by {self.protocol.criterion} on {chosen_on}")

    def track(self, batches: list[list[int]], epoch: int) -> Iterable[list[int]]:
        console = terminal.console(stderr=True)
        if not (self.is_shown and console.is_terminal):
            return batches
        title = f"epoch {epoch}/{self.protocol.epochs}"
        return track(batches, title, console=console, transient=True)

    def end_epoch(self, history: list[dict[str, float]]) -> None:
        epoch, last = len(history), history[-1]
        best = " *" * (best_epoch(history, self.protocol) == epoch)
        scores = f"{self.protocol.select} {terminal.score_line(last)}"
        self.say(f"epoch {epoch}: loss {last['loss']:.4f}, {scores}, {last['seconds']:.1f} s{best}")
