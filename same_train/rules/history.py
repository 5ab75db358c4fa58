"""All that SAME remembers of earlier tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from same_kernels.interface import Shape
from same_train.methods import Form
from same_train.route_weights import GROUPS, RouteWeights, Tensors, zero_stack
from same_train.rules import expert_activation
from same_train.rules.covariance import Covariance

Place = tuple[int, str]  # a layer, and a group of its projections
Inputs = Mapping[Place, Tensor]  # [rows, inputs], from the positions that predict answers


@dataclass(frozen=True)
class History:
    covariances: Mapping[Place, Covariance]
    importance: Tensor  # [layers, experts ever made], summed over tasks

    @classmethod
    def empty(cls, shape: Shape, device: torch.device) -> "History":
        covariances = {
            (layer, group): Covariance.empty(zero_stack(shape, group, 0, 0).shrink.shape[3], device)
            for layer in range(shape.layers)
            for group in GROUPS
        }
        return cls(covariances, torch.zeros(shape.layers, 0, device=device))

    @classmethod
    def from_tensors(cls, tensors: Tensors, device: torch.device) -> "History":
        def read(name: str) -> Tensor:
            return tensors[name].to(device, torch.float32)

        importance = read("importance")
        covariances = {
            (layer, group): Covariance(
                *(read(f"{layer}.{group}.{field.name}") for field in fields(Covariance))
            )
            for layer in range(len(importance))
            for group in GROUPS
        }
        return cls(covariances, importance)

    def to_tensors(self) -> Tensors:
        tensors = {"importance": self.importance}
        for (layer, group), covariance in self.covariances.items():
            for name, value in vars(covariance).items():
                tensors[f"{layer}.{group}.{name}"] = value.half() if name == "vectors" else value
        return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}

    @property
    def experts_made(self) -> int:
        return self.importance.shape[1]

    def covariances_with(self, inputs: Inputs, form: Form) -> dict[Place, Covariance]:
        return {place: own.merged(inputs[place], form) for place, own in self.covariances.items()}

    def after(
        self, inputs: Inputs, weights: RouteWeights, numbers: Sequence[Sequence[int]], form: Form
    ) -> "History":
        """Once a task has been learned. `numbers` are those of its experts in each layer."""
        made = max(self.experts_made, 1 + max(map(max, numbers)))
        importance = torch.nn.functional.pad(self.importance, (0, made - self.experts_made))
        for (layer, group), x in inputs.items():
            routers = weights[layer][group].routers.to(x)
            importance[layer, list(numbers[layer])] += expert_activation.importance(x, routers)
        return History(self.covariances_with(inputs, form), importance)
