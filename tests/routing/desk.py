"""A driver that only takes notes, with a clock that the test moves. A prompt token takes 1 ms."""

import math

from core.request import Outcome
from routing.dispatcher import Dispatcher
from routing.jobs import ModelServer, RoutedJob
from routing.policy import Policy, Tuning
from routing.router import Router
from routing.station import QueueRules, Station
from routing.view import Speed, Ticket


class Desk:
    def __init__(self, policy, *slots, tuning=(), **rules):
        self.router = Router(Policy().changed(policy), Tuning(aging="10s", **dict(tuning)), 0)
        # Having seen an answer, it lets no request in as a trial.
        self.router.forecast.learn(Ticket(0), 1, 1, 0)
        rules["keeps_headroom"] = self.router.keeps_headroom
        self.servers = [ModelServer(each, Speed(0, 0.001, 0)) for each in slots]
        self.offered = Station("all", self.servers, QueueRules(self.router.reserved_share, **rules))
        self.dispatcher = Dispatcher(self)
        self.time_s, self.timers, self.running = 0, [], []

    def now_s(self):
        return self.time_s

    def after(self, delay_s, action, subject):
        self.timers.append((self.time_s + delay_s, action, subject))

    def tiers(self, job):
        return [[self.offered.backend]]

    def station(self, backend):
        return self.offered

    def start(self, attempt, server):
        self.running.append(attempt.job)

    def stop(self, attempt, server):
        self.running.remove(attempt.job)

    def end(self, job):
        pass

    def ask(self, user="", urgency=0, tokens=0, takes_s=0, within_s=math.inf, **more):
        ticket = Ticket(
            self.time_s, 1000 * takes_s, urgency, not urgency, user, expected_tokens=tokens, **more
        )
        ticket.deadline_s = self.time_s + within_s
        job = RoutedJob(ticket, self.router, may_be_hedged=ticket.favoured)
        self.dispatcher.arrive(job)
        return job

    def serve(self):
        job = self.running[0]
        self.dispatcher.end(job, Outcome.OK)
        return job

    def wait(self, seconds):
        for _ in range(seconds):
            self.time_s += 1
            due = [timer for timer in self.timers if timer[0] <= self.time_s]
            self.timers = [timer for timer in self.timers if timer[0] > self.time_s]
            for _, action, subject in due:
                action(subject)
