"""What the gate sees of a task's examples, and the profile that it makes of them."""

from collections.abc import Callable, Iterable, Sequence

from same_client.schemas import Progress
from same_train.chat import Conversation
from same_train.errors import Rejected
from same_train.gate.branches import Sample
from same_train.gate.choice import Gate, Profile
from same_train.gate.features import Features, Query, exchanges, pool_picture
from same_train.gate.fitting import find_rival, fit_profile
from same_train.passes import Passes

SURVEYED = 256  # examples
# Fewer requests than this make a profile so wide that it takes unrelated ones.
_FEWEST_FOR_A_PROFILE = 12


def survey(
    passes: Passes, taught: Sequence[tuple[Query, str]], notify: Callable[[Progress], None]
) -> list[Sample]:
    """Unloads the route, since the gate reads with the base model."""
    passes.route.unload()
    own, pooled = passes.team.share([query.picture for query, _ in taught]), []
    for picture in own:
        pooled.append(pool_picture(passes.features(picture)) if picture else None)
        if picture:
            notify(Progress(stage="reading pictures", done=len(pooled), total=len(own)))
    texts = list(dict.fromkeys(text for q, _ in taught for text in (q.text, q.system)))
    read = dict(zip(texts, passes.team.lead(lambda: passes.model.read_texts(texts)), strict=True))
    return [
        Sample(q, answer, Features(read[q.text], read[q.system] if q.system else None, picture))
        for (q, answer), picture in zip(taught, passes.team.gather(pooled), strict=True)
    ]


def spread_over(conversations: Iterable[Conversation]) -> list[tuple[Query, str]]:
    """Their exchanges, thinned out if the conversations are long."""
    every = [exchange for conversation in conversations for exchange in exchanges(conversation)]
    return every[:: 1 + len(every) // (2 * SURVEYED)]


def new_profile(
    passes: Passes, name: str, samples: Sequence[Sample], profiles: Sequence[tuple[str, Profile]]
) -> Profile | None:
    """None if the task's own `profiles` will do. Refuses to take another task's requests."""
    own, pictures = [p for p in profiles if p[0] == name], {}
    gate, missed = Gate(own), 0
    for query, _, features in samples:
        missed += gate.choose(features).task is None
        if query.picture and features.picture is not None:
            pictures[query.picture] = features.picture
    if own and (len(samples) < _FEWEST_FOR_A_PROFILE or missed < max(2, len(samples) / 50)):
        return None
    profile = fit_profile([s.query for s in samples], passes.model.read_texts, pictures.__getitem__)
    if rival := find_rival(profile, (p for p in profiles if p[0] != name)):
        raise Rejected(
            f"The gate cannot tell the requests of '{name}' from those of '{rival}'. To add to "
            f"'{rival}', post them under its name. Otherwise delete '{rival}', or set "
            f"by_name_only in the config and ask for the model same:{name}."
        )
    return profile
