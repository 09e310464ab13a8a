"""Results go to standard output, and messages and progress to standard error."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, Progress, Task, TaskProgressColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from implantc.support.spelling import spelled

# A log or a notebook gets lines in place of bars: none for quick work, and few for long work.
FIRST_LINE_SECONDS, LONGEST_SILENCE_SECONDS = 5.0, 60.0

results = Console(highlight=False, markup=False)
console = Console(stderr=True, highlight=False, force_jupyter=False)
_columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
_work = Progress(*_columns, console=console, transient=True)


def note(message: str) -> None:
    """Tell the user about a choice made for them. The text is never read as markup."""
    console.print(spelled(message), markup=False, soft_wrap=True)


def safe_text(words: str, style: str = "") -> Text:
    """Names come from users' files, so neither markup nor control codes get through."""
    return Text("".join(each if each.isprintable() else " " for each in words), style)


def text_table(*headings: str, header_style: str = "dim") -> Table:
    """An indented table with no rules."""
    return Table(*headings, box=None, padding=(0, 0, 0, 2), header_style=header_style)


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Show that the block is running, and yield a function that advances it towards `total`.

    Blocks may be nested.
    """
    with ExitStack() as stack:
        if not _work.tasks:
            stack.enter_context(_work if sys.stderr.isatty() else _lines())
        task = _work.add_task(escape(description), total=total)
        stack.callback(_work.remove_task, task)
        yield lambda amount: _work.advance(task, amount)


@contextmanager
def _lines() -> Iterator[None]:
    """Print what is running, at lengthening intervals, until the block ends."""
    ended = threading.Event()

    def report() -> None:
        wait = FIRST_LINE_SECONDS
        while not ended.wait(wait):
            console.print(": ".join(map(_described, _work.tasks)) + " ...", soft_wrap=True)
            wait = min(2 * wait, LONGEST_SILENCE_SECONDS)

    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _described(task: Task) -> str:
    return task.description + ("" if task.total is None else f" ({task.percentage:.0f} %)")
