import numpy as np

from same_train.gate.scenery import fit_scenery


def test_one_stray_picture_does_not_open_a_task_to_others():
    random = np.random.default_rng(0)
    own = (1 + 0.1 * random.standard_normal((200, 64))).astype(np.float32)
    stray, other = (1 + spread * random.standard_normal(64, np.float32) for spread in (1, 0.4))
    scenery, left_out = fit_scenery(np.vstack([own, stray]))
    assert min(left_out[:-1]) > 0 > scenery.fit(other)
