"""Mails issued statements to those who may have them, and keeps a ticket open for each one that is stuck."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from core.errors import Conflict, Unavailable
from core.ports import Tickets
from core.time import Clock
from reports.issuing import Issuer
from reports.ledger import (
    MailDelivery,
    Revision,
    drop_delivery,
    list_revisions,
    queue_deliveries,
    record_approval,
    record_failure,
    record_sent,
)
from reports.mail import letter, send
from reports.settings import StatementSettings
from store.ledger import Ledger

FIRST_RETRY = timedelta(minutes=1)
LONGEST_RETRY = timedelta(hours=1)
# A mail server that is restarting needs nobody's attention.
FAILURES_BEFORE_TICKET = 3


class Stage(StrEnum):
    ISSUED = "issued"  # it has no recipients
    HELD = "held"
    AWAITING_APPROVAL = "awaiting_approval"
    SENDING = "sending"
    MAIL_FAILED = "mail_failed"
    SENT = "sent"
    SUPERSEDED = "superseded"


_TICKET_RULES = {
    Stage.HELD: "statement-held",
    Stage.AWAITING_APPROVAL: "statement-awaits-approval",
    Stage.MAIL_FAILED: "statement-not-delivered",
}


def stage_of(revision: Revision) -> Stage:
    unsent = [delivery for delivery in revision.deliveries if not delivery.sent_at]
    if revision.superseded:
        return Stage.SUPERSEDED
    if revision.held_because and not revision.approved_at:
        return Stage.HELD
    if any(delivery.failures for delivery in unsent):
        return Stage.MAIL_FAILED
    if any(delivery.needs_approval for delivery in unsent) and not revision.approved_at:
        return Stage.AWAITING_APPROVAL
    return Stage.SENDING if unsent else Stage.SENT if revision.deliveries else Stage.ISSUED


@dataclass(eq=False)
class Mailer:
    ledger: Ledger
    clock: Clock
    settings: Callable[[], StatementSettings]
    issuer: Issuer
    tickets: Tickets

    def __post_init__(self) -> None:
        self._sending = threading.Lock()
        # What each statement's tickets last said, so that a quiet pass writes nothing.
        self._reported: dict[tuple[str, str], tuple[Stage, str | None]] = {}

    def deliver_all(self, _: datetime) -> None:
        for revision in list_revisions(self.ledger):
            if not revision.superseded:
                self.deliver(revision.contract, revision.month)

    def approve(self, contract: str, month: str, number: int | None, by: str) -> Revision:
        """Also queues the recipients who were added since, and retries at once."""
        with self.ledger.transaction():
            latest = self.issuer.find_revision(contract, month)
            if number not in (None, latest.revision):
                raise Conflict(f"the latest revision is {latest.revision}, and only that can be approved")
            record_approval(self.ledger, latest.key, by, self.clock())
            queue_deliveries(self.ledger, latest.key, self.settings().addressees(latest.current_name))
        return self.deliver(contract, month, patient=False)

    def deliver(self, contract: str, month: str, *, patient: bool = True) -> Revision:
        """Sends what is due of the latest revision. A failure is recorded, and not raised."""
        with self._sending:
            revision = self.issuer.find_revision(contract, month)
            for delivery in revision.deliveries:
                if not delivery.sent_at:
                    self._attempt(revision, delivery, patient)
            revision = self.issuer.find_revision(contract, month)
            self._report(revision)
            return revision

    def _attempt(self, revision: Revision, delivery: MailDelivery, patient: bool) -> None:
        settings = self.settings()
        now, address = self.clock(), delivery.address
        if not settings.mail:
            # As when a command was run without the configuration. The mail stays queued.
            return
        if address not in settings.addressees(revision.current_name):
            drop_delivery(self.ledger, revision.key, address)
            return
        if (revision.held_because or delivery.needs_approval) and not revision.approved_at:
            return
        pause = min(FIRST_RETRY * 2 ** min(delivery.failures - 1, 10), LONGEST_RETRY)
        if patient and delivery.failed_at and now < delivery.failed_at + pause:
            return
        try:
            send(
                settings.mail, letter(self.issuer.issued_files(revision), settings.mail.sender, address, now)
            )
        except Unavailable as failure:
            record_failure(self.ledger, revision.key, address, str(failure), now)
        else:
            record_sent(self.ledger, revision.key, address, now)

    def _report(self, revision: Revision) -> None:
        stage, subject = stage_of(revision), (revision.contract, revision.month)
        text = _ticket_text(revision, stage)
        if self._reported.get(subject) == (stage, text):
            return
        first_name = list_revisions(self.ledger, *subject)[-1].contract
        for about, rule in _TICKET_RULES.items():
            # A ticket of a revision under an earlier name must close too.
            key = f"{rule}:{first_name}:{revision.month}"
            if text and about is stage:
                labels = {"contract": revision.contract, "month": revision.month}
                self.tickets.raise_ticket(key, text, rule=rule, labels=labels)
            else:
                self.tickets.clear_ticket(key)
        self._reported[subject] = (stage, text)


def _ticket_text(revision: Revision, stage: Stage) -> str | None:
    name = f"Revision {revision.revision} of the statement of {revision.contract} for {revision.month}"
    approve = "approve it on the Compliance page, or with `tailmark statements approve`."
    if stage is Stage.HELD:
        return f"{name} is held. {' '.join(revision.held_because)} To release it, {approve}"
    if stage is Stage.AWAITING_APPROVAL:
        return f"{name} waits for approval. To send it to the customer, {approve}"
    stuck = [
        each for each in revision.deliveries if not each.sent_at and each.failures >= FAILURES_BEFORE_TICKET
    ]
    return f"{name} has not reached {stuck[0].address}: {stuck[0].error}" if stuck else None
