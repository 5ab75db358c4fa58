"""Decides which requests the route of a task's latest job may take from its earlier routes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from same_client.schemas import Continuation, Score, ServedFor
from same_train.chat import Conversation
from same_train.checkpoints.manifest import Task
from same_train.checkpoints.store import Store
from same_train.datasets.store import Dataset
from same_train.errors import Rejected
from same_train.gate.branches import Branches, Sample
from same_train.gate.features import exchanges
from same_train.passes import Mark, Passes, score_of
from same_train.route_weights import RouteWeights, load_route
from same_train.schedule import MOST_CORRECTIONS
from same_train.survey import survey

_MOST_EARLIER_ROWS = 256
_NOISE = 0.04  # the share of rows that two equally good routes answer differently


class Outcome(NamedTuple):
    branches: Branches
    routes: list[int]  # those still in use; the new one follows the task's own
    after: Score  # on the job's own rows
    overall: Score  # on every held-out row
    continuation: Continuation


class Earlier:
    """A task as its earlier jobs left it, less whatever `dataset` answers anew."""

    def __init__(
        self, task: Task, dataset: Sequence[Conversation], passes: Passes, store: Store
    ) -> None:
        self.task, self._passes, self._store = task, passes, store
        with Dataset(store.verified(task.held_out)) as held_out:
            every = list(held_out)
        if task.branches:
            branches = Branches.load(store.arrays(task.branches))
        else:  # format 1 stored none
            empty = Branches.empty(passes.model.base.shape.hidden)
            branches = empty.with_cells(self._survey(every), 0, task.jobs[0], new_only=False)

        known = {*branches.pins[:, 0].tolist()}.union(*map(_keys, every))
        repeats = {at: keys for at, row in enumerate(dataset) if (keys := _keys(row) & known)}
        superseded = set[int]().union(*repeats.values())
        remaining = [row for row in every if not _keys(row) & superseded]
        self.rows = remaining[:: math.ceil(len(remaining) / _MOST_EARLIER_ROWS) or 1]
        self.answered_anew = repeats.keys()  # indices into `dataset`
        self._superseded = len(every) - len(remaining)
        self._served, self._branches = branches, branches.without_pins(superseded)
        self._examined: list[Conversation] = []
        self._samples: list[Sample] = []
        self._marks: dict[tuple[int, int], Mark] = {}

    def examine(self, own: Sequence[Conversation]) -> Score:
        """Takes the job's own rows to check, and scores the task on them as it is served now."""
        self._examined = [*self.rows, *own]
        self._samples = self._survey(self._examined)
        return score_of(self._marked(self._served)[len(self.rows) :])

    def nearest_route(self, samples: Sequence[Sample]) -> int:
        """The one to train on from. A route that holds only corrections is never it."""
        cells = self._served.cells
        return Counter(int(cells[self._served.cell(s.features), 2]) for s in samples).most_common()[
            0
        ][0]

    def weights(self, route: int) -> RouteWeights:
        base = self._passes.model.base
        return load_route(self._store, self.task.routes[route], base.shape, base.foundation.rank)

    def settle(
        self, trained: RouteWeights, samples: Sequence[Sample], job: str, corrects: bool
    ) -> Outcome:
        """Gives the new route as many requests as it can have without hurting the earlier rows."""
        count, before = len(self.rows), self._marked(self._served)
        for served_for, branches in self._offers(samples, job, corrects):
            after = self._marked(branches, trained)
            lost = sum(m.right for m in before[:count]) - sum(m.right for m in after[:count])
            old_before, old_after = (
                score_of(m[:count]) if count else None for m in (before, after)
            )
            if served_for == "all requests":
                # With no rows to check, only a job that replaced every one may replace the task.
                fine = lost <= 0 and _loss(after[:count]) <= _loss(before[:count])
                fine &= bool(count or self._superseded)
            elif corrects:
                fine = lost <= 0 or served_for == "the posted examples"
            else:
                fine = lost <= self._explained(branches, before, after) + math.ceil(_NOISE * count)
                fine &= self._loss_holds(before, after)
            if fine:
                branches, routes = branches.compacted()
                overall = after[:count] if corrects and count else after
                continuation = Continuation(
                    served_for=served_for,
                    routes=len(routes),
                    earlier_rows=count,
                    superseded=self._superseded,
                    earlier_before=old_before,
                    earlier_after=old_after,
                )
                own = score_of(after[count:])
                return Outcome(branches, routes, own, score_of(overall), continuation)
        assert old_before and old_after
        raise Rejected(
            f"'{self.task.name}' would get worse on the {count} examples held out from its earlier "
            f"jobs, by more than new answers explain: exact match would go from "
            f"{old_before.exact_match:.0%} to {old_after.exact_match:.0%}, and the loss from "
            f"{old_before.loss:.3f} to {old_after.loss:.3f}. If the old answers are wrong, delete "
            f"the task and teach it again, or post up to {MOST_CORRECTIONS} corrections at a time."
        )

    def _offers(
        self, samples: Sequence[Sample], job: str, corrects: bool
    ) -> Iterator[tuple[ServedFor, Branches]]:
        """The most generous first."""
        route = len(self.task.routes)
        widened = self._branches.with_cells(samples, route, job, new_only=corrects)
        if not corrects:
            yield "all requests", widened.all_to(route)
            yield "requests like the new ones", widened
            return
        if widened is not self._branches:
            yield "requests like the new ones", widened.with_pins(samples, route)
        yield "the posted examples", self._branches.with_pins(samples, route)

    def _mistaken_for_new(self, branches: Branches) -> list[bool]:
        known, rows = len(self._branches.cells), self._samples[: len(self.rows)]
        return [branches.cell(sample.features) >= known for sample in rows]

    def _explained(self, branches: Branches, before: list[Mark], after: list[Mark]) -> int:
        """Rows lost to a new answer's cell, up to half of what choosing blindly would lose."""
        rows = zip(self._mistaken_for_new(branches), before, after, strict=False)
        confused = sum(new and was.right and not now.right for new, was, now in rows)
        blind = 1 - len(self._branches.cells) / len(branches.cells)
        return min(confused, math.ceil(blind * len(self.rows) / 2))

    def _loss_holds(self, before: list[Mark], after: list[Mark]) -> bool:
        """Free text is seldom right word for word, so only its loss shows harm."""
        if any(mark.right for mark in before[: len(self.rows)]):
            return True
        count = len(self.rows)
        return _loss(after[:count]) <= (1 + 2.5 * _NOISE) * _loss(before[:count])

    def _marked(self, branches: Branches, trained: RouteWeights | None = None) -> list[Mark]:
        """Every examined row, under the route that `branches` gives it."""
        wanted = [(branches.route(s.query, s.features), at) for at, s in enumerate(self._samples)]
        render = self._passes.model.base.renderer.example
        for route in sorted({route for route, at in wanted if (route, at) not in self._marks}):
            rows = [pair for pair in wanted if pair[0] == route and pair not in self._marks]
            is_new = route == len(self.task.routes)
            self._passes.route.load(trained if trained and is_new else self.weights(route))
            marks = self._passes.marks([render(self._examined[at]) for _, at in rows])
            self._marks.update(zip(rows, marks, strict=True))
        return [self._marks[pair] for pair in wanted]

    def _survey(self, rows: Sequence[Conversation]) -> list[Sample]:
        return survey(self._passes, [exchanges(row)[-1] for row in rows], lambda progress: None)


def _keys(conversation: Conversation) -> set[int]:
    return {query.key for query, _ in exchanges(conversation)}


def _loss(marks: Sequence[Mark]) -> float:
    return sum(mark.loss for mark in marks)
