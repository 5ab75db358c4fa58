import torch

from same_train.chat import Message
from same_train.route_weights import load_route


def rows(question, answer):
    return [
        [Message("user", (question.format(n),)), Message("assistant", (answer,))] for n in range(16)
    ]


def first_token_moved(school, manifest):
    """The largest share by which the newest route changes any expert's input at the first token."""
    passes, base = school.bench.passes, school.bench.base
    example = base.renderer.example(rows("Hello", "hi")[0])
    passes.route.unload()
    expected = passes.first_inputs(example)
    passes.route.load(load_route(school.store, manifest.tasks[-1].routes[-1], base.shape, 8))
    found = passes.first_inputs(example)
    return max(torch.dist(found[place], x) / x.norm() for place, x in expected.items())


def test_the_first_token_keeps_the_base_models_state(school):
    orders = rows("Where is order {}?", "on its way")
    taught = [
        school.teach("orders", orders, fresh_experts=6),
        school.teach("orders", rows("Where is order {}?", "lost")[:2], continues=True),
        school.teach("sums", rows("Add {} to the sum, please.", "done"), by_name_only=True),
    ]
    assert taught[-1].tasks[-1].report.older_experts > 0
    assert all(first_token_moved(school, manifest) < 2e-3 for manifest in taught)


def test_a_new_task_keeps_it_even_with_copies_of_experts_that_do_not(school, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("same_train.learning.Sink", lambda passes, _, own, __: passes.route.load(own))
        plain = school.teach("plain", rows("Where is order {}?", "on its way"), fresh_experts=6)
    assert first_token_moved(school, plain) > 0.05
    taught = school.teach("sums", rows("Add {} to the sum, please.", "done"))
    assert taught.tasks[-1].report.older_experts > 0
    assert first_token_moved(school, taught) < 2e-3
