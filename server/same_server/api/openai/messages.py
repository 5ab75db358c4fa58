"""OpenAI's messages, and the conversation that they make."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from same_server.api.picture_urls import PictureReader
from same_server.settings import Settings
from same_train.chat import Conversation, Message, Picture, Role
from same_train.errors import TooLarge, located

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant"}


class Lenient(BaseModel):
    """A field that is null, empty or unknown is as if absent."""

    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        fields = cls.model_fields
        return {
            name: item
            for name, item in value.items()
            if item not in (None, "", [], {}) or (name in fields and fields[name].is_required())
        }


def shorthand(expand: Any, schema: Any) -> BeforeValidator:
    """Lets a string stand for `expand(string)`. A union would give each fault twice."""
    return BeforeValidator(
        lambda value: expand(value) if isinstance(value, str) else value,
        json_schema_input_type=str | schema,
    )


class ImageUrl(Lenient):
    url: str


class Part(Lenient):
    """The last three types are the Responses API's."""

    type: Literal["text", "image_url", "refusal", "input_text", "output_text", "input_image"]
    text: str = ""
    refusal: str = ""
    image_url: Annotated[ImageUrl | None, shorthand(lambda url: {"url": url}, ImageUrl)] = None

    @model_validator(mode="after")
    def _has_its_picture(self) -> "Part":
        if ("image" in self.type) != (self.image_url is not None):
            raise ValueError("a picture part, and no other, needs an image_url")
        return self


Content = Annotated[
    list[Part], shorthand(lambda text: [{"type": "text", "text": text}], list[Part])
]


class FunctionCall(Lenient):
    name: str = ""
    arguments: str = ""


class ToolCall(Lenient):
    id: str = ""
    type: str = "function"
    function: FunctionCall


class ChatMessage(Lenient):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content = Field(default_factory=list)
    refusal: str = ""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    function_call: FunctionCall | None = None

    @model_validator(mode="before")
    @classmethod
    def _user_says_something(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("role") == "user" and value.get("content") is None:
            raise ValueError("a user message needs content")
        return value


async def conversation_of(messages: dict[str, ChatMessage], settings: Settings) -> Conversation:
    """`messages` are by their place in the request, which errors then name."""
    count = sum(bool(part.image_url) for message in messages.values() for part in message.content)
    if count > settings.max_pictures:
        raise TooLarge(f"There are {count} pictures; max_pictures is {settings.max_pictures}.")
    reader, conversation = PictureReader(settings), []
    for place, message in messages.items():
        parts: list[str | Picture] = []
        for index, part in enumerate(message.content):
            if part.image_url is None:
                parts.append(part.text or part.refusal)
                continue
            with located(own := f"{place}.content[{index}]"):
                parts.append(Picture(await reader.read(part.image_url.url), own))
        calls = [*(call.function for call in message.tool_calls), message.function_call]
        parts += [message.refusal, *(f"{call.name}({call.arguments})" for call in calls if call)]
        if message.role in ("tool", "function"):
            parts.insert(0, "Tool result:")
        conversation.append(Message(_ROLES.get(message.role, "user"), tuple(filter(None, parts))))
    return conversation
