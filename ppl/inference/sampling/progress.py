"""Each chain's phase, divergences and time left."""

from datetime import timedelta
from time import monotonic
from typing import Self

from rich.progress_bar import ProgressBar
from rich.table import Table

from ppl.inference.sampling.state import Chain
from ppl.messages.progress import Screen


class Display:
    def __init__(self, chains: list[Chain], draws: int, enabled: bool) -> None:
        self._chains, self._draws = chains, draws
        self._screen = Screen()
        self._enabled = enabled and self._screen.is_watched
        self._seen: list[list[tuple[float, int]]] = [[] for _ in chains]  # recent times and iterations

    def __enter__(self) -> Self:
        if self._enabled:
            self._screen.show(self._table())
        return self

    def __exit__(self, *_: object) -> None:
        self._screen.close()

    def update(self, chain: int) -> None:
        if self._enabled and (state := self._chains[chain].state):
            self._seen[chain] = [*self._seen[chain][-9:], (monotonic(), state.iteration)]
            self._screen.show(self._table())

    def _table(self) -> Table:
        table = Table("chain", "phase", "", "draws", "divergences", "time left", box=None)
        for i, (chain, seen) in enumerate(zip(self._chains, self._seen, strict=True)):
            phase, made, total, left = "starting", 0, self._draws, ""
            if state := chain.state:
                made, total = state.iteration, state.last_iteration(self._draws)
                phase = "warm-up" if made < state.warmup else "sampling" if made < total else "done"
            if seen and seen[0][1] < made < total:
                left = str(timedelta(seconds=round((total - made) * (seen[-1][0] - seen[0][0]) / (made - seen[0][1]))))
            bar = ProgressBar(total, made, width=20)
            table.add_row(str(i), phase, bar, f"{chain.kept}/{self._draws}", str(chain.divergences), left)
        return table
