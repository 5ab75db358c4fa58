"""Routed experts for training, attached to transformers' model through peft."""

from collections.abc import Iterator
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import Linear
from torch import Tensor, nn
from torch.nn import functional

from same_train.route_weights import GROUPS, RouteWeights, Stack

SCALE = 2.0  # LoRA's alpha / rank
_ADAPTER = "route"


class RoutedLinear(Linear):
    """h = W₀x + Σᵢ ωᵢ BᵢAᵢx, with ω = softmax(W_G x).

    The experts are stacked into one LoRA pair, so that all of them take two products. peft's
    `lora_A` holds every Aᵢ and then W_G, which read the same input.
    """

    def __init__(self, base_layer: nn.Module, adapter_name: str, **options: Any) -> None:
        super().__init__(base_layer, adapter_name, **options)
        self.experts = 0

    @property
    def shrink(self) -> nn.Parameter:
        """[experts · rank + experts, inputs]"""
        return self.lora_A[_ADAPTER].weight

    @property
    def expand(self) -> nn.Parameter:
        """[outputs, experts · rank]"""
        return self.lora_B[_ADAPTER].weight

    @property
    def a(self) -> slice:
        return slice(None, -self.experts)

    @property
    def router(self) -> slice:
        return slice(-self.experts, None)

    def load(self, shrink: Tensor, expand: Tensor) -> None:
        """Takes one projection of a `Stack`."""
        self.experts, device = len(shrink), self.base_layer.weight.device
        rows = torch.cat([shrink[:, :-1].flatten(0, 1), shrink[:, -1]])
        columns = (expand.flatten(0, 1).T / SCALE).contiguous()
        self.lora_A[_ADAPTER].weight = nn.Parameter(rows.to(device, torch.float32))
        self.lora_B[_ADAPTER].weight = nn.Parameter(columns.to(device, torch.float32))

    def dump(self) -> tuple[Tensor, Tensor]:
        rows, columns = self.shrink.detach(), self.expand.detach()
        a = rows[self.a].unflatten(0, (self.experts, -1))
        shrink = torch.cat([a, rows[self.router, None]], 1)
        return shrink, SCALE * columns.T.unflatten(0, (self.experts, -1))

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        frozen = self.base_layer(x)
        if not self.experts:
            return frozen
        low = functional.linear(x, self.shrink.to(x.dtype))
        weights = (SCALE * low[..., self.router].float().softmax(-1)).to(x.dtype)
        mixed = low[..., self.a].unflatten(-1, (self.experts, -1)) * weights[..., None]
        return frozen + functional.linear(mixed.flatten(-2), self.expand.to(x.dtype))


class AttachedRoute:
    """The routed projections of a language model. Until `load`, it is still the base model."""

    def __init__(self, text_model: Any) -> None:
        config = LoraConfig(r=1, target_modules=[n for names in GROUPS.values() for n in names])
        config._register_custom_module({nn.Linear: RoutedLinear})
        inject_adapter_in_model(config, text_model, _ADAPTER)
        self.layers: list[dict[str, list[RoutedLinear]]] = [
            {group: [getattr(layer.mlp, n) for n in names] for group, names in GROUPS.items()}
            for layer in text_model.layers
        ]

    def groups(self) -> Iterator[tuple[int, str, list[RoutedLinear]]]:
        for layer, groups in enumerate(self.layers):
            for group, projections in groups.items():
                yield layer, group, projections

    def parameters(self) -> list[nn.Parameter]:
        return [p for *_, own in self.groups() for m in own for p in (m.shrink, m.expand)]

    def load(self, weights: RouteWeights) -> None:
        for layer, group, projections in self.groups():
            shrink, expand = weights[layer][group]
            for index, projection in enumerate(projections):
                projection.load(shrink[:, index], expand[:, index])

    def unload(self) -> None:
        for *_, projections in self.groups():
            for projection in projections:
                projection.experts = 0

    def dump(self) -> RouteWeights:
        def stack(projections: list[RoutedLinear]) -> Stack:
            parts = zip(*(projection.dump() for projection in projections), strict=True)
            return Stack(*(torch.stack(part, 1) for part in parts))

        return [{group: stack(own) for group, own in groups.items()} for groups in self.layers]
