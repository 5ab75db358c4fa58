"""Jobs posted under a name that is already a task's."""

import io

import pytest
from PIL import Image

from same_train.chat import Message, Picture
from same_train.datasets.store import Dataset
from same_train.errors import InvalidDataset, Rejected, TrainingFailed
from tiny_models import picture

COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255), "green": (0, 255, 0), "white": (255,) * 3}


def shown(seed, colour, answer=None, question="Which colour?"):
    user = Message("user", (picture(seed, colour=COLOURS[colour]), question))
    return [user, Message("assistant", (answer or colour,))]


def rows(colours, count, first=0):
    return [shown(first + n, colours[n % len(colours)]) for n in range(count)]


def answers(examples):
    return [row[-1].text for row in examples]


def relabelled(row, answer):
    return [row[0], Message("assistant", (answer,))]


def test_new_classes_get_a_route_and_the_old_ones_keep_theirs(school):
    first = school.teach("colours", rows(["red", "blue"], 40)).tasks[0]
    (task,) = school.teach("colours", rows(["green", "white"], 70), epochs=4).tasks
    assert task.routes[0] == first.routes[0] and len(task.routes) == 2
    assert task.report.continued.served_for == "requests like the new ones"
    assert (task.report.before.exact_match, task.report.after.exact_match) == (0, 1)
    unseen = rows(list(COLOURS), 12, first=500)
    assert school.texts(unseen) == school.texts(unseen, "same:colours") == answers(unseen)

    school.store.delete_task("colours")
    assert not any(manifest.tasks for manifest in school.store.history().values())


def test_more_of_the_same_replaces_the_route(school):
    school.teach("colours", rows(["red", "blue"], 40), epochs=1)
    (task,) = school.teach("colours", rows(["red", "blue"], 70, first=100), epochs=3).tasks
    assert (task.report.continued.served_for, len(task.routes)) == ("all requests", 1)
    assert task.report.continued.earlier_after.loss < task.report.continued.earlier_before.loss


def test_corrections_take_effect_and_touch_nothing_else(school):
    (task,) = school.teach("colours", rows(["red", "blue"], 40)).tasks
    with Dataset(school.store.verified(task.held_out)) as held_out:
        corrections = [relabelled(held_out[0], "odd"), shown(900, "red", "blue")]
    corrections.append(shown(901, "blue", "navy", "Tell me a joke about this."))
    assert school.ask(corrections)[2].task is None

    (task,) = school.teach("colours", corrections, epochs=None).tasks
    continued = task.report.continued
    assert (continued.served_for, continued.superseded) == ("the posted examples", 1)
    assert (task.report.held_out, continued.earlier_rows) == (0, 3)
    unseen = rows(["red", "blue"], 12, first=500)
    assert school.texts(corrections + unseen) == answers(corrections + unseen)

    (image, _), saved = corrections[1][0].parts, io.BytesIO()
    Image.open(io.BytesIO(image.data)).save(saved, "BMP")
    again = [Message("user", (Picture(saved.getvalue()), "Which colour?")), None]
    assert school.texts([again], "same:colours") == ["blue"]

    # A correction can be corrected, and a route that nothing needs any more is dropped.
    corrections = [relabelled(row, "red") for row in corrections]
    (task,) = school.teach("colours", corrections, epochs=None).tasks
    assert school.texts(corrections) == ["red"] * 3 and len(task.routes) == 2


def test_a_job_that_contradicts_the_earlier_ones_is_rejected(school):
    school.teach("colours", rows(["red", "blue"], 60), epochs=4)
    active = school.store.pointer().active
    swapped = [shown(100 + n, *(("red", "blue"), ("blue", "red"))[n % 2]) for n in range(70)]
    with pytest.raises(Rejected, match="would get worse on the 6 examples"):
        school.teach("colours", swapped, epochs=4)
    assert school.store.pointer().active == active


def test_only_a_task_that_exists_can_take_a_few_rows(school):
    with pytest.raises(InvalidDataset, match="at least 8"):
        school.teach("colours", rows(["red"], 3))
    with pytest.raises(TrainingFailed, match="no longer being served"):
        school.teach("colours", rows(["red"], 20), continues=True)


def test_a_correction_stays_its_own_where_the_gate_sees_no_difference(school):
    """The matter is in an earlier turn, which the gate does not read."""

    def chat(number, answer):
        turns = f"Order {number}", "ok", "And so?", answer
        roles = ["user", "assistant"] * 2
        return [Message(r, (t,), t != "ok") for r, t in zip(roles, turns, strict=True)]

    school.teach("orders", [chat(number, "sent") for number in range(30)])
    (task,) = school.teach("orders", [chat(77, "lost")], epochs=None).tasks
    assert (task.report.continued.superseded, task.report.continued.earlier_rows) == (0, 3)
    assert school.texts([chat(77, ""), chat(78, "")]) == ["lost", "sent"]


def test_the_old_rows_and_a_correction_can_be_posted_again_beside_new_ones(school):
    old, correction = rows(["red", "blue"], 40), shown(900, "red", "blue")
    school.teach("colours", old)
    school.teach("colours", [correction], epochs=None)
    new = rows(["green", "white"], 40, first=100)
    (task,) = school.teach("colours", [*old, correction, *new], epochs=4).tasks
    assert (task.report.continued.superseded, task.report.continued.earlier_rows) == (0, 4)
    with Dataset(school.store.verified(task.held_out)) as held_out:
        assert {row[-1].text for row in list(held_out)[4:]} <= {"green", "white"}
    unseen = [correction, *rows(list(COLOURS), 8, first=500)]
    assert school.texts(unseen) == answers(unseen)
