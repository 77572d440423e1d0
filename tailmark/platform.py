"""One running Tailmark: each room's parts, and what each is given of the others."""

from collections.abc import Iterator
from pathlib import Path

from alerts.budgets import Budgets
from alerts.current_terms import CurrentTerms
from alerts.deliveries import Deliveries
from alerts.evaluation import AlertEvaluation
from alerts.paging import Paging
from alerts.replayer import Replayer
from alerts.silencer import Silencer
from analytics.chart_context import ChartContexts
from analytics.rollup_keeper import Rollups
from analytics.standings import Standings
from collector.doctor.diagnosis import AlertRule, Doctor
from collector.files.importing import Imports
from collector.gateway_watch import GatewayWatch
from collector.intake import Intake
from collector.loss_tickets import LossTickets
from collector.mapping.history import MappingHistory
from collector.probes.probing import Probing
from collector.stitching.worker import Stitcher
from core.time import Clock, Period
from gateway.roster import Roster
from gateway.scaler import Scaler
from planning.backends import Backends
from planning.planner import Planner
from reports.adjustments import Adjustments
from reports.delivery import Mailer
from reports.drafts import Drafts
from reports.incidents import find_incidents
from reports.issuing import Issuer
from reports.schedule import StatementSchedule
from reports.verifying import Verifier
from sla.evaluation import Evaluation
from store.clickhouse import Store
from store.contracts import Contracts
from store.damage import Damage
from store.ledger import Ledger
from store.loss_recorder import LossRecorder
from tailmark.config import Config
from tailmark.guidance import stakes_now
from tailmark.jobs import JobHealth
from tailmark.rehearsal import gateway_fleet


class Platform:
    """A reload replaces `config`, so each part is given a function that reads its own section of it."""

    def __init__(self, config: Config, data_dir: Path, store: Store, ledger: Ledger, clock: Clock) -> None:
        self.config, self.data_dir, self.store, self.ledger, self.clock = (
            config,
            data_dir,
            store,
            ledger,
            clock,
        )
        # Where this process serves the dashboards, if it does.
        self.dashboard_url: str | None = None
        self.job_health = JobHealth(clock)
        self.losses = losses = LossRecorder(store)
        self.contracts = contracts = Contracts(lambda: self.config.contracts, store, ledger, clock)
        self.paging = paging = Paging(
            ledger,
            clock,
            CurrentTerms(contracts.written, ledger),
            settings=lambda: self.config.alerts,
            dashboard_url=lambda: self.config.dashboard.public_url or self.dashboard_url,
        )

        mappings = MappingHistory(store, lambda: self.config.mapping)
        self.intake = Intake(store, losses, lambda: self.config.collector, mappings.in_force)
        self.stitcher = stitcher = Stitcher(store, ledger, mappings, losses)
        self.rollups = Rollups(store, ledger, clock, stitcher, lambda: self.intake.counters.spans_accepted)
        self.imports = Imports(store, clock, data_dir, mappings, stitcher, self.rollups.forget)
        self.probing = Probing(store, ledger, clock, mappings)
        self.damage = Damage(store, losses, self.rollups.rebuild)
        self.loss_tickets = LossTickets(store, clock, losses, paging)
        self.gateway_watch = GatewayWatch(store, clock)
        self.gateways = Roster(clock, lambda: self.gateway_watch.beating)
        self.scaler = Scaler(self.gateways, ledger, clock, lambda: self.config.gateway)
        self.doctor = Doctor(
            store,
            contracts,
            stitcher,
            losses,
            self.damage,
            self._alert_rules,
            lambda: self.config.alerts.delay,
            lambda: {backend.name: backend.slots for backend in self.config.gateway.backends},
        )

        self.budgets = Budgets()
        self.standings = Standings(contracts, store, clock, stitcher, _incidents, self.budgets)
        self.chart_contexts = ChartContexts(
            contracts, self.standings, lambda: self.config.notice, paging.open_pages
        )

        self.alerts = AlertEvaluation(
            store, ledger, clock, data_dir, paging.settings, paging, self.budgets, stitcher
        )
        self.deliveries = Deliveries(ledger, clock, paging.settings, self.alerts)
        self.silencer = Silencer(store, ledger, clock, paging)
        self.replayer = Replayer(store, ledger, clock, paging.settings, contracts)

        self.adjustments = Adjustments(contracts, ledger, clock)
        self.drafts = drafts = Drafts(
            store,
            ledger,
            clock,
            contracts,
            stitcher,
            settings=lambda: self.config.statements,
            notice=lambda: self.config.notice,
            first_page=paging.first_page,
        )
        self.issuer = Issuer(ledger, clock, contracts, drafts.settings, drafts)
        self.mailer = Mailer(ledger, clock, drafts.settings, self.issuer, paging)
        self.verifier = Verifier(ledger, contracts, drafts, self.issuer)
        self.statement_schedule = StatementSchedule(
            store, ledger, contracts, stitcher, drafts.settings, drafts, self.issuer, self.mailer, paging
        )

        self.planner = Planner(
            store,
            contracts,
            stitcher,
            lambda: self.config.planning,
            lambda endpoint, priorities: gateway_fleet(self.config.gateway, endpoint, priorities),
            lambda: stakes_now(self.budgets.standings.values(), clock()),
        )
        self.backends = Backends(store, clock, lambda: self.config.planning)

    def close(self) -> None:
        self.intake.close()
        self.stitcher.close()
        self.standings.close()
        self.losses.try_flush()
        self.store.close()
        self.ledger.close()

    def _alert_rules(self) -> Iterator[AlertRule]:
        settings = self.config.alerts
        for rule in settings.threshold_rules:
            is_written = "rules" in settings.model_fields_set
            yield AlertRule(rule.name, rule.fixed_match, rule.measure, rule not in settings.rules, is_written)


def _incidents(evaluation: Evaluation) -> list[Period]:
    return [incident.period for incident in find_incidents(evaluation)]
