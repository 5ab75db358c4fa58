"""The rules applied to a whole route's gradients, before the optimiser sees them."""

from collections.abc import Sequence

import torch

from same_train.experts import AttachedRoute, RoutedLinear
from same_train.methods import Method
from same_train.rules.curvature_scaling import scale_a, scale_b
from same_train.rules.history import History, Inputs, Place
from same_train.rules.spectral_routing import steer_router


class Steering:
    """`frozen` lists, for each layer, the slots of experts that run but are not trained.

    The last `fresh` experts of a layer serve no earlier task, so rule 2 leaves them alone.
    """

    def __init__(
        self, method: Method, history: History, frozen: Sequence[Sequence[int]] = (), fresh: int = 0
    ) -> None:
        self._method, self._frozen, self._fresh = method, frozen, fresh
        self._earlier = self._current = history.covariances  # Cᵗ⁻¹ and Cᵗ

    def observe(self, inputs: Inputs) -> None:
        """Adds inputs of the task being learned to Cᵗ."""
        if 1 in self._method.rules:
            form = self._method.form
            self._current = {at: own.merged(inputs[at], form) for at, own in self._current.items()}

    @torch.no_grad()
    def apply(self, route: AttachedRoute) -> None:
        for layer, group, projections in route.groups():
            for projection in projections:
                self._steer(projection, (layer, group))

    def _steer(self, projection: RoutedLinear, place: Place) -> None:
        rules, form, earlier = self._method.rules, self._method.form, self._earlier[place]
        shrink, expand = projection.shrink.grad, projection.expand.grad
        assert shrink is not None and expand is not None
        a, router, by_expert = projection.a, projection.router, (projection.experts, -1)
        if 1 in rules:
            shrink[router] = steer_router(shrink[router], self._current[place], form)
        if 2 in rules and len(earlier.values) and (count := projection.experts - self._fresh):
            older = slice(count * expand.shape[1] // projection.experts)
            shrink[older] = scale_a(shrink[older], earlier, form)
            if not form.published:
                weights = projection.shrink[older].unflatten(0, (count, -1))
                expand[:, older] = scale_b(expand[:, older], weights, earlier, form)
        if self._frozen:
            slots = list(self._frozen[place[0]])
            shrink[a].unflatten(0, by_expert)[slots] = 0
            expand.unflatten(1, by_expert)[:, slots] = 0
