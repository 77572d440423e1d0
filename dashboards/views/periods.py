"""One period of a contract, as it was issued or as its requests stand today."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from urllib.parse import quote

from core.api_client import Json
from dashboards import promises
from dashboards.view import View


@dataclass(frozen=True)
class ContractPeriod:
    contract: str
    month: str
    # The newest first.
    revisions: list[Json]
    # The statement of the newest, and today's verdict. Either may be missing.
    issued: Json | None
    today: Json | None
    # Set if retention has deleted some of its requests: those from before this time.
    expired_before: str | None

    @property
    def path(self) -> str:
        return statement_path(self.contract, self.month)

    @property
    def shown(self) -> Json | None:
        """What was issued stands until it is revised."""
        return self.issued or self.today

    @property
    def differs_today(self) -> bool:
        return bool(self.issued and self.today and _headline(self.issued) != _headline(self.today))


def statement_path(contract: str, month: str) -> str:
    return f"/statements/{quote(contract, safe='')}/{month}"


def read_periods(
    view: View, contract: str, standings: list[Json], revisions: list[Json]
) -> list[ContractPeriod]:
    """The newest first. An issued statement outlives its requests."""
    reports = {each["month"]: each["report"] for each in standings}
    expired_before = view.api.get("/charts/expiry")["expired_before"]
    periods = []
    for month in sorted({*reports, *(each["month"] for each in revisions)}, reverse=True):
        own = [each for each in revisions if each["month"] == month]
        issued = (
            view.api.get(statement_path(contract, month), {"revision": own[0]["revision"]}) if own else None
        )
        today = reports.get(month)
        cutoff = expired_before if _begins_before(issued or today, expired_before) else None
        if issued and cutoff:
            # What is left of the requests can neither contradict the statement nor revise it.
            today = None
        periods.append(ContractPeriod(contract, month, own, issued and _as_report(issued), today, cutoff))
    return periods


def _begins_before(report: Json | None, instant: str | None) -> bool:
    if not (report and instant):
        return False
    return datetime.fromisoformat(report["period"]["start"]) < datetime.fromisoformat(instant)


def _as_report(statement: Json) -> Json:
    """In the shape of a standing's report."""
    objectives = [
        each | {"state": each["status"], "after": each["counts"], "before": each["counts_before_exclusions"]}
        for each in statement["objectives"]
    ]
    return statement | {"objectives": objectives}


def _headline(report: Json) -> object:
    credit = report["credit"]
    attained = {each["name"]: promises.percent(each["after"]["attainment"]) for each in report["objectives"]}
    return report["status"], credit["percent"], credit["amount"] and Decimal(credit["amount"]), attained
