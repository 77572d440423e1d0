"""What reading a file brings to light besides its requests."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from core.errors import BadInput

_MAX_EXAMPLES = 10
_MAX_QUOTED_CHARS = 60


def quoted(cell: object) -> str:
    text = str(cell)
    return repr(text if len(text) <= _MAX_QUOTED_CHARS else text[:_MAX_QUOTED_CHARS] + "...")


@dataclass
class Findings:
    format: str = "table"
    # The column that each field was read from.
    columns: dict[str, str] = field(default_factory=dict)
    # For a field that was read from several, the rest.
    further_columns: dict[str, list[str]] = field(default_factory=dict)
    ignored_columns: list[str] = field(default_factory=list)
    # Whether the rows say when they happened. Otherwise the file as a whole may, in `dated`.
    timed: bool = True
    dated: datetime | None = None
    # Whether the rows are spans that came with their ids.
    own_ids: bool = False
    # Whether the rows' times count from `--at`.
    counts_from_at: bool = False
    # Whether a request that failed would show in the table.
    shows_failures: bool = False
    # Whether any row so far has a status or the like that says it succeeded.
    states_successes: bool = False
    # Whether the file says that it holds only some of the requests.
    partial: bool = False
    bad_rows: int = 0
    # A way to mend bad rows, by the column that made them so.
    advice: dict[str, str] = field(default_factory=dict)
    # What the file's positions are called.
    place: str = "line"
    _examples: list[tuple[int, str]] = field(default_factory=list)
    _notes: Counter[str] = field(default_factory=Counter)

    def reject(self, position: int, cause: str) -> None:
        self.reject_many(1, [(position, cause)])

    def reject_many(self, count: int, causes: Iterable[tuple[int, str]]) -> None:
        self.bad_rows += count
        self._examples = sorted([*self._examples, *islice(causes, _MAX_EXAMPLES)])[:_MAX_EXAMPLES]

    def note(self, text: str, rows: int = 1) -> None:
        """`text` may hold the total over all calls, as `{count}` for "3" or as `{rows}` for "3 rows"."""
        if rows:
            self._notes[text] += int(rows)

    @property
    def notes(self) -> list[str]:
        return [
            text.replace("{rows}", "{count} row" + "s" * (rows != 1)).replace("{count}", f"{rows:,}")
            for text, rows in self._notes.items()
        ]

    @property
    def problems(self) -> list[str]:
        """The first few bad rows."""
        more = ["and more"] * (self.bad_rows > len(self._examples) == _MAX_EXAMPLES)
        return [*(f"{self.place} {position}: {cause}" for position, cause in self._examples), *more]

    def refusal(self) -> BadInput:
        return BadInput(
            "\n  ".join(self.problems)
            + "".join(f"\n{each}" for each in self.advice.values())
            + "\nNothing was stored. Correct the file, or leave its bad rows out with --skip-invalid."
        )
