"""Show progress: live in a terminal or a notebook, and silent in a log file."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

_PATIENCE, _REFRESH = 2.0, 0.25  # seconds before a search is shown, and between its updates


class Screen:
    """One display that is drawn over. It opens when it is first shown something."""

    def __init__(self, transient: bool = False) -> None:
        self._console, self._transient = Console(stderr=True), transient
        self.is_watched = self._console.is_jupyter or self._console.is_terminal
        self._live: Live | None = None
        self._handle: object = None

    def show(self, content: RenderableType) -> None:
        if live := self._live or self._handle:
            live.update(content)  # type: ignore[attr-defined]
        elif self._console.is_jupyter:  # rich's Live would need ipywidgets
            from IPython.display import display

            self._handle = display(content, display_id=True)
        else:
            self._live = Live(content, console=self._console, refresh_per_second=4, transient=self._transient)
            self._live.start(refresh=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()
        elif self._handle and self._transient:
            self.show(Text())


class _SearchDisplay:
    def __init__(self, title: str) -> None:
        self._title, self._count, self._start = title, 0, monotonic()
        self._due = self._start + _PATIENCE
        self.screen: Screen | None = None

    def advance(self, value: float | None) -> None:
        self._count += 1
        if (now := monotonic()) >= self._due:
            self._due, self.screen = now + _REFRESH, self.screen or Screen(transient=True)
            height = "" if value is None else f", log density {value:,.3f}"
            if self.screen.is_watched:
                self.screen.show(Text(f"{self._title}: {now - self._start:.0f} s, {self._count:,} evaluations{height}"))


_search: ContextVar[_SearchDisplay | None] = ContextVar("search", default=None)


@contextmanager
def shown(title: str, enabled: bool) -> Iterator[None]:
    """A search has no known length, so this shows its time and its evaluations, once it has kept the user waiting."""
    token = _search.set(search := _SearchDisplay(title) if enabled else None)
    try:
        yield
    finally:
        _search.reset(token)
        if search and search.screen:
            search.screen.close()


def advance(value: float | None = None) -> None:
    if search := _search.get():
        search.advance(value)
