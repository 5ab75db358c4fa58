import pytest

from same_client import TaskConfig
from same_client.schemas import Progress
from same_train.progress import Tracker
from same_train.schedule import Clock, Rows, Schedule


def rates(examples, held_out_loss, **config):
    clock, found = Clock(Schedule.of(TaskConfig(**config), examples, 576)), []
    while clock.done < clock.end:
        found.append(clock.tick())
        if clock.wants_check:
            clock.check(held_out_loss(clock.done))
    return found


@pytest.mark.parametrize(("examples", "steps"), [(50, 54), (256, 122), (100_000, 24_968)])
def test_a_run_that_keeps_improving_goes_to_its_end(examples, steps):
    found = rates(examples, lambda step: 100 / step**0.5)
    assert len(found) == steps and found[-1] < max(found) / 100


def test_a_run_that_stops_improving_cools_down_early_unless_its_length_was_given():
    def flat(step):
        return max(0.5, 1000 / step)

    found = rates(100_000, flat)
    assert len(found) == 4250 and found[-1] < max(found) / 100
    assert len(rates(100_000, flat, epochs=1)) == 24_968


def test_rows_that_answer_anew_are_never_held_out():
    schedule = Schedule.of(TaskConfig(), 100, 576, continues=True, rows=Rows(must_train=range(90)))
    assert sorted(schedule.held_out) == list(range(90, 100))
    assert sorted(schedule.training) == list(range(90))


def test_the_loss_curve_stays_short_and_covers_the_whole_run():
    sent = []
    tracker = Tracker(sent.append)
    for step in range(1, 1001):
        tracker(Progress(stage="training", done=step, total=1000, loss=step))
    assert sent[-1].losses == [4.5 + 8 * point for point in range(125)]
    assert sent[0].seconds_left is None and sent[-1].seconds_left == 0


def test_no_copy_of_a_held_out_request_is_trained_on():
    keys = [index % 50 for index in range(200)]
    schedule = Schedule.of(TaskConfig(), 200, 576, rows=Rows(keys))
    held_out, trained = ({keys[at] for at in own} for own in (schedule.held_out, schedule.training))
    assert not held_out & trained and len(held_out | trained) == 50
