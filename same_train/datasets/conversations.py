"""Turns a row of any known shape into a conversation."""

from collections import Counter
from typing import Any

from same_train.chat import Message, Picture, Role
from same_train.datasets import columns
from same_train.datasets.columns import by_column, filled, is_blank
from same_train.datasets.content import LoadPicture, parts_of, picture_of, text_of
from same_train.datasets.json_rows import parse_json
from same_train.datasets.limits import DatasetLimits
from same_train.datasets.placeholders import Turn, place_pictures
from same_train.datasets.problems import BadData

LABEL_QUESTION = "What is in this picture? Answer with a short phrase."
CAPTION_QUESTION = "Describe this picture."

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant"),
}

Row = dict[str, Any]


def conversation_from(row: Row, load: LoadPicture, limits: DatasetLimits) -> tuple[Message, ...]:
    """`row` is keyed by `columns.column`, and `load` finds a picture by its path."""
    loaded = 0

    def load_within_limit(reference: str) -> Picture:
        nonlocal loaded
        _check_picture_count(loaded := loaded + 1, limits)
        return load(reference)

    turns = [_turn(turn, load_within_limit) for turn in _raw_turns(row, limits)]
    if not any(turn.role == "user" for turn in turns):
        raise BadData("the conversation has no user turn")
    listed = [picture_of(value, load_within_limit) for value in _picture_values(row, limits)]
    conversation = place_pictures(turns, [picture for picture in listed if picture])
    _check_picture_count(count := sum(len(message.pictures) for message in conversation), limits)
    if not count:
        _check_no_picture_is_overlooked(row)
    _check_turns(conversation)
    return conversation


def _raw_turns(row: Row, limits: DatasetLimits) -> list[Any]:
    turns = filled(row, columns.TURNS)
    if isinstance(turns, str):
        turns = parse_json(turns, limits)
    if turns is None:
        turns = [*_history(row), *_question_and_answer(row)]
    if not isinstance(turns, list):
        raise BadData("the conversation must be a list of turns")
    if (system := filled(row, columns.SYSTEM)) is not None:
        turns = [{"role": "system", "content": system}, *turns]
    # Columnar files pad short conversations with null turns.
    return [
        turn
        for turn in turns
        if not (all(map(is_blank, turn.values())) if isinstance(turn, dict) else turn is None)
    ]


def _history(row: Row) -> list[Row]:
    pairs = filled(row, ("history",))
    if not isinstance(pairs, list):
        return []
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise BadData("history must be a list of [question, answer] pairs")
    return [turn for question, answer in pairs for turn in _exchange(question, answer)]


def _question_and_answer(row: Row) -> list[Row]:
    question, answer = filled(row, columns.QUESTION), _answer(row)
    has_picture = filled(row, columns.PICTURES) is not None
    asks = row.keys() & set(columns.QUESTION)
    if not row.keys().isdisjoint(columns.TURNS) and question is None and answer is None:
        raise BadData("the conversation is empty")
    if row.keys().isdisjoint(columns.ANSWER):
        # A Hugging Face imagefolder calls its caption `text`. CoIN's unlabelled rows have an id.
        if has_picture and asks == {"text"} and "questionid" not in row:
            return _exchange(CAPTION_QUESTION, question)
        raise BadData("no answer, conversations or messages among the columns", ", ".join(row))
    if _are_turns(question):
        context = [{**turn, "weight": 0} for turn in question]
        return context + (answer if _are_turns(answer) else _exchange(None, answer)[1:])
    if not asks and has_picture:
        question = CAPTION_QUESTION if answer == row.get("caption") else LABEL_QUESTION
    elif question is None:
        raise BadData("the question is empty" if asks else "the row has no question or picture")
    else:
        given = dict.fromkeys(text_of(row.get(name)) for name in columns.MATERIAL)
        if material := [text for text in given if text and text != text_of(question)]:
            question = "\n".join([text_of(question), *material])
    return _exchange(question, answer)


def _answer(row: Row) -> Any:
    # The first column present, not the first filled: a gap must not pull in another column.
    name = next((name for name in columns.ANSWER if name in row), "")
    answer = row.get(name)
    if name in ("answer", "answers") and isinstance(answer, list):
        # VQA sets list what each of several people answered.
        votes = [vote.get("answer") if isinstance(vote, dict) else vote for vote in answer]
        votes = [vote for vote in votes if not is_blank(vote)]
        texts = all(isinstance(vote, str) for vote in votes)
        for winner, count in Counter(map(text_of, votes)).most_common(1):
            # Under `answer`, a list in which nothing repeats is itself the answer.
            if name == "answers" or (texts and count >= min(2, len(votes))):
                return winner
    return answer


def _exchange(question: Any, answer: Any) -> list[Row]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def _are_turns(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(t, dict) and "role" in t for t in value)


def _turn(raw: Any, load: LoadPicture) -> Turn:
    if not isinstance(raw, dict):
        raise BadData("a turn must be an object with a role and content")
    fields = by_column(raw)
    if filled(fields, ("toolcalls", "functioncall")) is not None:
        raise BadData("tool calls cannot be learned; write the call as the answer's text")
    speaker = text_of(filled(fields, ("role", "from")))
    if (role := _ROLES.get(speaker.strip().lower())) is None:
        raise BadData("a turn's role must be system, user or assistant", speaker or "it has none")
    parts = parts_of(filled(fields, ("content", "value", "text")), load)
    if role != "assistant":
        return Turn(role, parts)
    if not all(isinstance(part, str) for part in parts):
        raise BadData("an answer cannot hold a picture")
    weight = text_of(filled(fields, ("weight", "loss"))).strip().lower()
    answer = "\n".join(map(str, parts)).strip()
    return Turn(role, [answer] if answer else [], weight not in ("0", "0.0", "false"))


def _picture_values(row: Row, limits: DatasetLimits) -> list[Any]:
    value = filled(row, columns.PICTURES)
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = parse_json(value, limits)
    return value if isinstance(value, list) else [value]


def _check_picture_count(count: int, limits: DatasetLimits) -> None:
    if count > limits.pictures_per_example:
        raise BadData(f"past the limit of {limits.pictures_per_example} pictures an example")


def _check_no_picture_is_overlooked(row: Row) -> None:
    for name in sorted(row.keys() - columns.KNOWN):
        value = row[name]
        named = isinstance(value, str) and value.strip().lower().endswith(columns.PICTURE_SUFFIXES)
        if named or (isinstance(value, dict) and value.get("bytes")):
            raise BadData("a picture is in a column that is not read; call it 'image'", name)


def _check_turns(conversation: tuple[Message, ...]) -> None:
    answers = [message for message in conversation if message.role == "assistant"]
    if any(message.role == "user" and not message.parts for message in conversation):
        raise BadData("the question is empty")
    if any(answer.supervised and not answer.parts for answer in answers):
        raise BadData("the answer is empty")
    opening = next(message for message in conversation if message.role != "system")
    if opening.role == "assistant" and opening.supervised:
        raise BadData("an answer comes before any question; remove it or give it weight 0")
    if conversation[-1].role != "assistant":
        raise BadData("the last question has no answer")
    if not any(answer.supervised for answer in answers):
        raise BadData("every answer has weight 0, so there is nothing to learn")
