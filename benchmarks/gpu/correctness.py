"""The engine's log probabilities against transformers', on the same weights and experts."""

from typing import Any

import torch

from benchmarks.gpu.serving import Answer, Client
from same_kernels.gpu.replay import twin
from same_train.experts import AttachedRoute
from same_train.route_weights import RouteWeights

# As a share of the difference that the experts make. Both sides round at 16 bits in every layer.
# Each kernel has already met a far tighter bound, in the engine's own self-check.
_TOLERANCES = {torch.float16: 0.02, torch.bfloat16: 0.15}
_ALTERNATIVES = 20


def check(client: Client, module: Any, route: RouteWeights) -> float:
    """Two tasks and the base model in one batch. Returns the worst error, or exits."""
    picture, length = client.encode(), client.workload.answer
    routes = [None, *client.routes[:2]]
    answers = [client.submit(picture, own, length, _ALTERNATIVES) for own in routes]
    model: Any = twin(module)
    plain = [_distance(model, client, answer.wait()) for answer in answers]
    AttachedRoute(model.get_decoder()).load(route)
    routed = [_distance(model, client, answer) for answer in answers]

    plain_error = torch.stack(plain) / torch.stack(routed)
    error = torch.cat([plain_error[:1], 1 / plain_error[1:]]).max().item()
    tolerance = _TOLERANCES[client.engine.base.backend.dtype]
    if not error < tolerance:
        raise SystemExit(
            f"The engine differs from transformers by {error:.1%} of what the experts change, "
            f"where {tolerance:.0%} is allowed. Nothing was timed."
        )
    return error


@torch.no_grad()
def _distance(model: Any, client: Client, answer: Answer) -> torch.Tensor:
    backend = client.engine.base.backend
    tokens = answer.prompt + [token.id for token in answer.tokens[:-1]]
    logits = model(
        input_ids=torch.tensor([tokens], device=backend.device),
        pixel_values=torch.from_numpy(client.pixels)[None].to(backend.device, backend.dtype),
        logits_to_keep=len(answer.tokens),
        use_cache=False,
    ).logits[0]
    ids, got = torch.tensor([token.alternatives for token in answer.tokens]).unbind(-1)
    return (logits.float().log_softmax(-1).cpu().gather(1, ids.long()) - got).norm()
