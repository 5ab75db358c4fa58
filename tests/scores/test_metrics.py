"""Every expected value is worked by hand from the metric's definition."""

import math

import pytest

from same_train.scores.captions import caption_scores, words_of
from same_train.scores.metrics import Reference, score
from same_train.scores.vqa import normalised

BOX = "[0.1, 0.1, 0.7, 0.4]"
HALF_OF_BOX = "[0.10,0.10,0.40,0.40]"


@pytest.mark.parametrize(
    ("metric", "answer", "right", "expected"),
    [
        ("exact", " Dress\n", ["Dress"], 100),
        ("exact", "dress", ["Dress"], 0),
        ("exact", "frock", ["dress", "frock"], 100),
        ("caseless", "dress", ["Dress"], 100),
        ("caseless", "dress.", ["Dress"], 0),
        ("phrase", "No.", ["no"], 100),
        ("phrase", "No, it is not.", ["no"], 0),
        ("letter", "B", ["B"], 100),
        ("letter", "B. a solid", ["B"], 100),
        ("letter", "It flows. The answer is B.", ["B"], 100),
        ("letter", "The answer is B. The answer is C.", ["B"], 0),
        ("letter", "b", ["B"], 0),
        ("letter", "Boston", ["B"], 0),
        ("contains", "a Tabby cat", ["Tabby"], 100),
        ("contains", "Tabby", ["Tabby cat"], 100),
        ("contains", "tabby", ["Tabby cat"], 0),
        ("contains", " ", ["Tabby cat"], 0),
        ("json", '{"b":2,"a":"x"}', ['{"a": "x", "b": 2}'], 100),
        ("json", '{"a": "X", "b": 2}', ['{"a": "x", "b": 2}'], 0),
        ("json", '{"a": "x", "b": 2', ['{"a": "x", "b": 2}'], 0),
        ("iou", HALF_OF_BOX, [BOX], 100),
        ("iou", "[0.1, 0.1, 0.39, 0.4]", [BOX], 0),
        ("iou", "[0.7, 0.4, 0.1, 0.1]", [BOX], 0),
        ("iou", "[0.8, 0.5, 1.4, 0.8]", [BOX], 0),
        ("iou", "[0.1, 0.1, 0.7]", [BOX], 0),
        ("iou", "[0, 0, 0, 0]", ["[0, 0, 0, 0]"], 0),
        ("grounding", HALF_OF_BOX, [BOX], 0),
        ("grounding", "[0.1, 0.1, 0.41, 0.4]", [BOX], 100),
        ("anls", "Sitting", ["kitten", "mat"], 100 * 4 / 7),
        ("anls", "abxy", ["abcd"], 0),
        ("anls_uncut", "axyz", ["abcd"], 25),
        ("anls_uncut", "", ["abcd"], 0),
        *(
            ("vqa", "Two.", ["2"] * agreeing + ["3"] * (10 - agreeing), expected)
            for agreeing, expected in enumerate([0, 30, 60, 90, 100, 100])
        ),
    ],
)
def test_one_answer(metric, answer, right, expected):
    reference = Reference(right[0], tuple(right[1:]), metric)
    assert score(metric, [answer], [reference]) == pytest.approx(expected)


def test_every_question_needs_an_answer():
    with pytest.raises(ValueError, match="longer"):
        score("exact", ["a"], [Reference("a"), Reference("b")])


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The Coca-Cola.", "coca cola"),
        ("a - b-c", "bc"),
        ("1,000.5", "1000.5"),
        ("None", "0"),
        ("Joe's\tdont", "joe 's don't"),
        ("well", "well"),
        ("10:30", "10:30"),
    ],
)
def test_vqa_normalisation(answer, expected):
    assert normalised(answer) == expected


def test_captions_are_split_as_the_treebank_splits_them():
    words = words_of("A man's T-shirt doesn't say \"3.5\", I cannot tell.")
    assert " ".join(words) == "a man 's t-shirt does n't say 3.5 i can not tell"


def test_caption_scores():
    answers = ["Brown dogs chase the ball.", "Snow"]
    references = [["brown dogs chase the red ball"], ["rain"]]
    brevity = math.exp(1 - 7 / 6)
    # Four content words and a function word match, in two runs.
    precision, recall = 3.25 / 4, 3.25 / 4.75
    # Every n-gram weighs log 2, so a cosine is the shared count over the root of both counts.
    cosines = 5 / math.sqrt(5 * 6) + 3 / math.sqrt(4 * 5) + 2 / math.sqrt(3 * 4) + 1 / math.sqrt(6)
    expected = {
        "BLEU-1": brevity * 5 / 6,
        "BLEU-2": brevity * (5 / 6 * 3 / 4) ** (1 / 2),
        "BLEU-3": brevity * (5 / 6 * 3 / 4 * 2 / 3) ** (1 / 3),
        "BLEU-4": brevity * (5 / 6 * 3 / 4 * 2 / 3 * 1 / 2) ** (1 / 4),
        "METEOR": precision * recall / (0.85 * precision + 0.15 * recall) * (1 - 0.6 * 0.4**0.2),
        "ROUGE-L": 2.44 * 5 / 6 / (5 / 6 + 1.44) / 2,
        "CIDEr-D": 10 * cosines / 4 * math.exp(-1 / 72) / 2,
    }
    assert caption_scores(answers, references) == pytest.approx(expected)
    mean = score("caption", answers, [Reference(*texts) for texts in references])
    assert mean == pytest.approx(100 * sum(expected.values()) / 7)


def test_meteor_gives_part_credit_for_a_stem():
    assert caption_scores(["dog running"], [["dogs run", "cat"]])["METEOR"] == pytest.approx(0.6)


def test_caption_scores_stay_in_range():
    references = [Reference("a dog runs on grass"), Reference("two men sit down outside")]
    assert score("caption", ["", "?"], references) == 0
    assert score("caption", [reference.text for reference in references], references) == 100
