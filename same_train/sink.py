"""Keeps training away from the attention sink.

Attention rests on a prompt's first token, whose state the early layers blow up a hundredfold.
Experts can undo that. Other tokens then take its place, and if an answer's token does, the run
collapses. The first token has the same input x₀ in every example, so holding A x₀ at 0 leaves its
state as the base model has it, and asks nothing of the engine.
"""

import torch
from torch.nn import functional

from same_train.passes import Passes
from same_train.render import Prompt
from same_train.route_weights import RouteWeights


class Sink:
    """Loads `weights`. A `new` route's A x₀ is set to 0 first.

    One that is trained on keeps the A x₀ that its answers rely on, which version 0.2.0 left free.
    """

    def __init__(self, passes: Passes, example: Prompt, weights: RouteWeights, new: bool) -> None:
        passes.route.unload()
        axes = {at: functional.normalize(x) for at, x in passes.first_inputs(example).items()}
        for (layer, group), axis in axes.items() if new else ():
            a = weights[layer][group].shrink[:, :, :-1]
            a -= a @ axis.T.to(a) @ axis.to(a)
        passes.route.load(weights)
        self._held = []
        for layer, group, projections in passes.route.groups():
            axis = axes[layer, group].to(projections[0].shrink)
            self._held += [(own, axis, own.shrink.detach() @ axis.T) for own in projections]

    def hide_from_gradients(self) -> None:
        for projection, axis, _ in self._held:
            gradient = projection.shrink.grad
            assert gradient is not None
            gradient.addmm_(gradient @ axis.T, axis, alpha=-1)

    @torch.no_grad()
    def restore(self) -> None:
        """Adam scales each weight's step by itself, which brings some of x₀ back."""
        for projection, axis, outputs in self._held:
            projection.shrink.addmm_(outputs - projection.shrink @ axis.T, axis)
