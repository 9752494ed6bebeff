"""Each chain's phase, divergences and time left: live in a terminal or a notebook, silent in a log file."""

from datetime import timedelta
from time import monotonic
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from ppl.inference.sampling.state import Chain


class Display:
    def __init__(self, chains: list[Chain], draws: int, enabled: bool) -> None:
        self._chains, self._draws = chains, draws
        self._console = Console(stderr=True)
        self._enabled = enabled and (self._console.is_jupyter or self._console.is_terminal)
        self._seen: list[list[tuple[float, int]]] = [[] for _ in chains]  # recent times and iterations
        self._live: Any = None

    def __enter__(self) -> Self:
        if self._enabled and self._console.is_jupyter:  # rich's Live would need ipywidgets
            from IPython.display import display

            self._live = display(self._table(), display_id=True)
        elif self._enabled:
            self._live = Live(self._table(), console=self._console, refresh_per_second=4)
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if isinstance(self._live, Live):
            self._live.stop()

    def update(self, chain: int) -> None:
        if self._live and (state := self._chains[chain].state):
            self._seen[chain] = [*self._seen[chain][-9:], (monotonic(), state.iteration)]
            self._live.update(self._table())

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
