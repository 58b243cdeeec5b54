"""One measured row of the table, and where it is kept."""

from pathlib import Path

from pydantic import Field

from kernwright.core.record import Record
from kernwright.core.verdict import Effort, Verdict
from kernwright.store import TrialSummary
from kernwright.store.disk import read_record


class Method(Record):
    """Rows measured in different ways never share a table."""

    time_budget_s: float | None
    effort: Effort
    sanitize: bool


class TunedTrial(TrialSummary):
    knobs: dict[str, int]
    seconds: float
    message: str


class Row(Record):
    collection: str
    """The name of the matrix's folder."""
    matrix: str
    operation: str
    """Such as `spgemm f64` or `spmm f32`."""
    columns: int | None = None
    method: Method
    device: str
    versions: dict[str, str]
    nnz: int = 0
    error: str | None = None
    first_guess: Verdict | None = None
    tuned: Verdict | None = None
    kernel: str = ""
    knobs: dict[str, int] = Field(default_factory=dict)
    tuning_s: float = 0.0
    total_s: float = 0.0
    trials: tuple[TunedTrial, ...] = ()
    peers: dict[str, Verdict] = Field(default_factory=dict)
    beside_peers: Verdict | None = None
    """The tuned kernel, timed as the peers are."""
    baseline_itself: Verdict | None = None

    def path(self, out: Path) -> Path:
        contract = f"{self.operation} {self.columns or ''}".strip().replace(" ", "-")
        return out / "rows" / self.collection / contract / f"{self.matrix}.json"


def read_rows(out: Path) -> list[Row]:
    return [read_record(path, Row) for path in sorted(out.glob("rows/*/*/[!.]*.json"))]
