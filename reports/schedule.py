"""Issues each statement once its month has closed, and revises it while late data may still come."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from core.errors import TailmarkError
from core.periods import clip
from core.ports import Stitching, Tickets
from core.time import Period
from reports.changes import changed_terms, describe_changes
from reports.delivery import Mailer
from reports.drafts import Drafts
from reports.figures import has_requests
from reports.issuing import Issuer
from reports.ledger import latest_revision
from reports.settings import StatementSettings
from sla.contract import Contract
from store.clickhouse import Store
from store.contracts import Contracts
from store.imports import ImportRecord, ImportState, read_imports
from store.ledger import Ledger

RECHECK_EVERY = timedelta(days=1)
# After the grace, a month that imports keep open for this long gets a ticket.
IMPORTS_PATIENCE = timedelta(days=2)
_AUTHOR = "schedule"
_REVISED = "It revises a statement that was already issued."


@dataclass(frozen=True)
class StatementSchedule:
    store: Store
    ledger: Ledger
    contracts: Contracts
    stitching: Stitching
    settings: Callable[[], StatementSettings]
    drafts: Drafts
    issuer: Issuer
    mailer: Mailer
    tickets: Tickets

    def issue_due(self, now: datetime) -> None:
        """One contract's failure holds up no other. It gets a ticket, and the first is raised at the end."""
        if not self.settings().schedule:
            return
        failures: list[TailmarkError] = []
        for written in self.contracts.written():
            watched_since = self._watched_since(written, now)
            # After downtime, every month that was missed. For a new contract, only last month.
            calendar = written.calendar
            first = calendar.period(calendar.add(calendar.month_of(watched_since), -1))
            for month in written.calendar.months_in(Period(first.start, now)):
                if self._is_due(written, month, now):
                    try:
                        failures += self._close_month(written, month, watched_since, now)
                    except TailmarkError as error:
                        failures.append(error)
        if failures:
            raise failures[0]

    def _watched_since(self, written: Contract, now: datetime) -> datetime:
        mark = f"statements:{written.name}"
        since = self.ledger.mark(mark)
        if since is None:
            self.ledger.set_mark(mark, now)
        return since or now

    def _is_due(self, written: Contract, month: str, now: datetime) -> bool:
        settings = self.settings()
        calendars = {written.calendar, *(written.for_tenant(tenant).calendar for tenant in written.tenants)}
        ends = [calendar.period(month).end for calendar in calendars]
        checked_at = self.ledger.mark(_checked_mark(written, month))
        if checked_at is None:
            return now >= min(ends) + settings.grace
        return checked_at + RECHECK_EVERY <= now and checked_at < max(ends) + settings.revise_for

    def _close_month(
        self, written: Contract, month: str, watched_since: datetime, now: datetime
    ) -> list[TailmarkError]:
        self.stitching.wait()
        contracts = [each for each in self.contracts.listed(month) if each.family == written.name]
        grace = self.settings().grace
        arriving = [record.period for record in read_imports(self.store) if _is_fresh(record, now - grace)]
        over = [each for each in contracts if now >= each.calendar.period(month).end + grace]
        closed = [each for each in over if not clip(arriving, each.calendar.period(month))]
        waiting = {each.name for each in over} - {each.name for each in closed}
        unissued = any(not latest_revision(self.ledger, name, month) for name in waiting)
        self._watch_waiting(written, month, now, is_waiting=unissued)
        rechecking = self.ledger.mark(_checked_mark(written, month)) is not None
        failures = []
        for contract in closed:
            ticket = f"statement-not-issued:{contract.name}:{month}"
            try:
                self._issue_or_revise(contract, month, watched_since, revise=rechecking)
            except TailmarkError as error:
                failures.append(error)
                text = f"The statement of {contract.name} for {month} could not be issued: {error}"
                labels = {"contract": contract.name, "month": month}
                self.tickets.raise_ticket(ticket, text, rule="statement-not-issued", labels=labels)
            else:
                self.tickets.clear_ticket(ticket)
        if len(closed) == len(contracts) and not failures:
            self.ledger.set_mark(_checked_mark(written, month), now)
        return failures

    def _watch_waiting(self, written: Contract, month: str, now: datetime, *, is_waiting: bool) -> None:
        """A job that imports the same month again and again must not hold its statement back unnoticed."""
        key = f"statement-waits-for-imports:{written.name}:{month}"
        since = self.ledger.mark(key)
        if not is_waiting:
            if since:
                self.tickets.clear_ticket(key)
        elif since is None:
            self.ledger.set_mark(key, now)
        elif now - since > self.settings().grace + IMPORTS_PATIENCE:
            text = (
                f"The statement of {written.name} for {month} is not issued, as imports into that month keep "
                "arriving. Once it is complete, issue it on the Compliance page."
            )
            labels = {"contract": written.name, "month": month}
            self.tickets.raise_ticket(key, text, rule="statement-not-issued", labels=labels)

    def _issue_or_revise(
        self, contract: Contract, month: str, watched_since: datetime, *, revise: bool
    ) -> None:
        terms = self.contracts.month_terms(contract, month)
        latest = latest_revision(self.ledger, contract.name, month)
        if latest:
            # Editing the configuration must not rewrite a month by itself.
            issued = self.drafts.issued_statement(latest.key)
            if not revise or changed_terms(issued.terms, terms) or self.drafts.expiry_within(terms.period):
                return
            # Nor must an upgrade.
            as_then = terms.read_as(issued.terms)
            if as_then != terms and not describe_changes(issued, self.drafts.measure_again(issued, as_then)):
                return
        elif terms.period.end <= watched_since and not has_requests(self.store, terms.selection):
            return
        self.issuer.issue(contract, month, _AUTHOR, hold=[_REVISED] if latest else [], routine=True)
        self.mailer.deliver(contract.name, month)


def _checked_mark(written: Contract, month: str) -> str:
    return f"statements:{written.name}:{month}"


def _is_fresh(record: ImportRecord, since: datetime) -> bool:
    return record.state is not ImportState.COMPLETE or (record.touched_at or record.imported_at) > since
