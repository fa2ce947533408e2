"""A live line of progress in a terminal, and a line for each change anywhere else."""

import sys
from contextlib import suppress

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from benchgate.cli import output
from benchgate.session.progress import Snapshot
from benchgate.util.money import about, show_usd


def words(progress: Snapshot) -> str:
    text: str = (
        f"{progress['stage']}: {progress['finished']}/{progress['planned']} trials, "
        f"{progress['passed']} passed, {progress['errored']} errored, "
        f"{show_usd(progress['spend_usd'])} of {show_usd(progress['ceiling_usd'])}"
        + (" (simulated)" if progress["simulated"] else "")
    )
    if projected := progress.get("projected_usd"):
        text += f", heading for {about(projected)}"
    if not (seconds := progress["seconds_left"]):
        return text
    return text + (
        f", about {seconds:.0f} s left" if seconds < 120 else f", about {seconds / 60:.0f} min left"
    )


class Display:
    def __init__(self) -> None:
        self._live: Live | None = None
        self._last: object = None
        # Asked now, since `Live` replaces the stream.
        self._terminal = sys.stderr.isatty() and not output.logs_are_json()

    def __call__(self, progress: Snapshot | None) -> None:
        with suppress(OSError):
            if progress is None:
                if self._live:
                    self._live.stop()
            elif self._terminal:
                self._draw(progress)
            elif (now := (progress["stage"], progress["finished"])) != self._last:
                self._last = now
                output.say(words(progress), facts=dict(progress))

    def _draw(self, progress: Snapshot) -> None:
        if not self._live:
            self._live = Live(
                console=output.console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(progress["planned"] or 1, progress["finished"], width=12), words(progress))
        self._live.update(line, refresh=True)
