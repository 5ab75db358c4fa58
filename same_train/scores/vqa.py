"""VQA accuracy: an answer is wholly right if three people gave it."""

import re
from collections.abc import Sequence

AGREEING_PEOPLE = 3

_MARKS = ';/[]"{}()=+\\_-><@`!'
_NUMBERS = "zero one two three four five six seven eight nine ten"
_DIGITS = {"none": "0"} | {word: str(number) for number, word in enumerate(_NUMBERS.split())}
_CONTRACTIONS = """
    ain't aren't can't couldn't didn't doesn't don't hadn't hasn't haven't isn't mightn't mustn't
    needn't oughtn't shan't shouldn't wasn't weren't won't wouldn't
    he's how's somebody's someone's that's there's what's when's where's who's why's
    he'd how'd it'd someone'd something'd there'd they'd where'd who'd you'd
    how'll it'll somebody'll someone'll something'll they'll what'll who'll why'll you'll
    there're they're what're why're you're
    could've might've must've not've should've they've we've what've where've who've would've you've
    couldn't've hadn't've mightn't've shouldn't've wouldn't've he'd've it'd've she'd've we'd've
    somebody'd've someone'd've something'd've there'd've they'd've who'd've you'd've
    ma'am o'clock 'twas y'all y'all'll y'all'd've
"""
# Each contraction with one apostrophe left out.
_RESPELLED = _DIGITS | {
    word[:at] + word[at + 1 :]: word
    for word in _CONTRACTIONS.split()
    for at, letter in enumerate(word)
    if letter == "'"
}


def normalised(answer: str) -> str:
    text = re.sub(r"[,?]", "", answer.lower()).replace("'s", " 's")
    text = re.sub(r"[\n\t]", " ", text).strip()
    # A mark inside a word splits it, unless the same mark also stands beside a space.
    text = text.translate(
        {ord(mark): "" if f"{mark} " in text or f" {mark}" in text else " " for mark in _MARKS}
    )
    words = re.sub(r"\.(?!\d)", "", text).split()
    return " ".join(_RESPELLED.get(word, word) for word in words if word not in ("a", "an", "the"))


def vqa_accuracy(answer: str, people: Sequence[str]) -> float:
    """min(agreeing / 3, 1), averaged over leaving out each person in turn."""
    given = normalised(answer)
    agrees = [normalised(theirs) == given for theirs in people]
    return sum(min((sum(agrees) - own) / AGREEING_PEOPLE, 1) for own in agrees) / len(people)
