"""Decides which requests the route of a task's latest job may take from its earlier routes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from same_client.schemas import Continuation, Score, ServedFor
from same_train.chat import Conversation
from same_train.checkpoints.manifest import Task
from same_train.checkpoints.store import Store
from same_train.datasets.store import Dataset
from same_train.errors import Rejected
from same_train.gate.branches import Branches, Sample
from same_train.gate.features import exchanges, fingerprint, short_hash
from same_train.passes import Mark, Passes, score_of
from same_train.route_weights import RouteWeights, load_route
from same_train.schedule import MOST_CORRECTIONS, Rows
from same_train.survey import survey

_MOST_CHECKED = 256  # of the earlier held-out rows
_NOISE = 0.04  # the share of rows that two equally good routes answer differently
_LOSS_NOISE = 1.1  # and the ratio of their losses
_EXTRA_TURNS = 7  # of a changed answer in each epoch of a large job


class Outcome(NamedTuple):
    branches: Branches
    routes: list[int]  # those still in use; the new one follows the task's own
    after: Score  # on the job's own rows
    overall: Score  # on the held-out rows of all its jobs
    continuation: Continuation


class Earlier:
    """A task as its earlier jobs left it, less whatever `dataset` answers anew.

    `prints` are the fingerprints of the dataset's rows.
    """

    def __init__(
        self,
        task: Task,
        dataset: Sequence[Conversation],
        prints: Sequence[tuple[int, int]],
        passes: Passes,
        store: Store,
    ) -> None:
        self.task, self._passes, self._store = task, passes, store
        self._corrects = len(dataset) <= MOST_CORRECTIONS
        with Dataset(store.verified(task.held_out)) as held_out:
            stored = list(held_out)
        self._served = self._stored_branches(stored)
        self._marks: dict[tuple[int, tuple[int, int]], Mark] = {}

        posted, held = dict(prints), [*map(fingerprint, stored)]
        known = [*held, *(tuple(pin) for pin in self._served.pins[:, :2].tolist())]
        anew = {key for key, answer in known if posted.get(key, answer) != answer}
        if self._corrects:  # one may also repeat a held-out row that the task gets wrong
            again = [row for row, (key, _) in zip(stored, held, strict=True) if key in posted]
            marks = self._marked(again, self._survey(again), self._served)
            anew |= {fingerprint(r)[0] for r, m in zip(again, marks, strict=True) if not m.right}
        self.kept = [row for row, (key, _) in zip(stored, held, strict=True) if key not in anew]
        self._superseded, self._branches = (
            len(stored) - len(self.kept),
            self._served.without_pins(anew),
        )

        still_held = {key for key, _ in held} - anew
        seen = anew.union(self._served.taught.tolist())
        changed = [at for at, (key, _) in enumerate(prints) if key in anew]
        # A few changed answers would be lost in a large job, so they are treated as corrections.
        changed = [] if self._corrects or len(changed) > MOST_CORRECTIONS else changed
        self._changed = [dataset[at] for at in changed]
        self.rows = Rows(
            keys=[key for key, _ in prints],
            left_out={at for at, (key, _) in enumerate(prints) if key in still_held},
            must_train={at for at, (key, _) in enumerate(prints) if key in seen},
            repeated=changed * _EXTRA_TURNS,
        )
        if len(dataset) - len(self.rows.left_out) < (1 if self._corrects else 3):
            raise Rejected(f"'{task.name}' already holds these examples out, to check itself with.")
        self._old = self.kept[:: math.ceil(len(self.kept) / _MOST_CHECKED) or 1]
        self._old_samples = self._survey(self._old)

    def score(self, rows: Sequence[Conversation]) -> Score:
        """As the task is served now."""
        return score_of(self._marked(rows, self._survey(rows), self._served))

    def nearest_route(self, samples: Sequence[Sample]) -> int | None:
        """The one to train on from, or None if new classes are better served by fresh experts."""
        known, counts = self._served.cells[:, 0].tolist(), Counter(own.answer for own in samples)
        new = sum(n for answer, n in counts.items() if n > 1 and short_hash(answer) not in known)
        if not self._corrects and len(known) > 1 and 4 * new >= len(samples):
            return None
        routes = (self._served.cells[self._served.cell(s.features), 2] for s in samples)
        return Counter(map(int, routes)).most_common(1)[0][0]

    def weights(self, route: int) -> RouteWeights:
        base = self._passes.model.base
        return load_route(self._store, self.task.routes[route], base.shape, base.foundation.rank)

    def settle(
        self,
        trained: RouteWeights,
        samples: Sequence[Sample],
        own: Sequence[Conversation],
        job: str,
    ) -> Outcome:
        """Gives the new route as many requests as it can have without hurting the earlier rows.

        `samples` are of the rows that it trained on, and `own` are the rows that check it.
        """
        before = self._marked(self._old, self._old_samples, self._served)
        for served_for, branches in self._offers(samples, job):
            after = self._marked(self._old, self._old_samples, branches, trained)
            if self._may_serve(served_for, branches, before, after):
                marks = self._marked(own, self._survey(own), branches, trained)
                overall = after if self._corrects and after else after + marks
                branches, routes = branches.compacted()
                continuation = Continuation(
                    served_for=served_for,
                    routes=len(routes),
                    earlier_rows=len(self._old),
                    superseded=self._superseded,
                    earlier_before=score_of(before) if before else None,
                    earlier_after=score_of(after) if after else None,
                )
                return Outcome(branches, routes, score_of(marks), score_of(overall), continuation)
        was, now = score_of(before), score_of(after)
        raise Rejected(
            f"'{self.task.name}' would get worse on the {len(before)} examples held out from its "
            f"earlier jobs, by more than new answers explain: exact match would go from "
            f"{was.exact_match:.0%} to {now.exact_match:.0%}, and the loss from {was.loss:.3f} to "
            f"{now.loss:.3f}. If the old answers are wrong, delete the task and teach it again, "
            f"or post up to {MOST_CORRECTIONS} corrections at a time."
        )

    def _offers(self, samples: Sequence[Sample], job: str) -> Iterator[tuple[ServedFor, Branches]]:
        """The most generous first."""
        route, kept = len(self.task.routes), self._branches
        widened = kept.with_cells(samples, route, job, new_only=self._corrects)
        if not self._corrects:
            widened = widened.with_pins(self._survey(self._changed), route, exact=True)
            yield "all requests", widened.all_to(route)
            yield "requests like the new ones", widened
            return
        # With one cell the task's answers are free text, in which a repeat is no new class.
        if widened is not kept and len(kept.cells) > 1:
            yield "requests like the new ones", widened.with_pins(samples, route, exact=False)
        for exact in (False, True):
            yield "the posted examples", kept.with_pins(samples, route, exact)

    def _may_serve(
        self, served_for: ServedFor, branches: Branches, before: list[Mark], after: list[Mark]
    ) -> bool:
        if self._corrects:
            routes = (branches.route(own.query, own.features) for own in self._old_samples)
            return len(self.task.routes) not in routes
        was_right, now_right = (sum(mark.right for mark in own) for own in (before, after))
        loss_before, loss_after = (sum(mark.loss for mark in own) for own in (before, after))
        if served_for == "all requests":
            # With no row left to check, only a job that answered them all anew replaces the task.
            checked = bool(before or self._superseded)
            return checked and now_right >= was_right and loss_after <= loss_before
        # Free text is seldom right word for word, so only its loss shows harm.
        if 2 * was_right < len(before):
            return loss_after <= _LOSS_NOISE * loss_before
        allowed = self._explained(branches, before, after) + math.ceil(_NOISE * len(before))
        return was_right - now_right <= allowed

    def _explained(self, branches: Branches, before: list[Mark], after: list[Mark]) -> int:
        """Rows lost to a new answer's cell, up to half of what choosing blindly would lose."""
        known, rows = len(self._branches.cells), zip(self._old_samples, before, after, strict=True)
        confused = sum(
            was.right and not now.right and branches.cell(sample.features) >= known
            for sample, was, now in rows
        )
        return min(confused, math.ceil((1 - known / len(branches.cells)) * len(before) / 2))

    def _marked(
        self,
        rows: Sequence[Conversation],
        samples: Sequence[Sample],
        branches: Branches,
        trained: RouteWeights | None = None,
    ) -> list[Mark]:
        """Each row under the route that `branches` gives it."""
        routes = [branches.route(sample.query, sample.features) for sample in samples]
        wanted = list(zip(routes, map(fingerprint, rows), strict=True))
        missing = {at: row for at, row in zip(wanted, rows, strict=True) if at not in self._marks}
        render = self._passes.model.base.renderer.example
        for route in sorted({route for route, _ in missing}):
            is_new, own = route == len(self.task.routes), [at for at in missing if at[0] == route]
            self._passes.route.load(trained if trained and is_new else self.weights(route))
            marks = self._passes.marks([render(missing[at]) for at in own])
            self._marks.update(zip(own, marks, strict=True))
        return [self._marks[at] for at in wanted]

    def _stored_branches(self, held_out: Sequence[Conversation]) -> Branches:
        if self.task.branches:
            return Branches.load(self._store.arrays(self.task.branches))
        # Format 1 stored none. Its held-out rows are too few to say what is near.
        empty = Branches.empty(self._passes.model.base.shape.hidden)
        fitted = empty.with_cells(self._survey(held_out), 0, self.task.jobs[0], new_only=False)
        return replace(fitted, apart=empty.apart)

    def _survey(self, rows: Sequence[Conversation]) -> list[Sample]:
        return survey(self._passes, [exchanges(row)[-1] for row in rows], lambda progress: None)
