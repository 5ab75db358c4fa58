"""The body of a chat completion request, and what it asks of the model."""

import json
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from same_server.answering.answerer import Ask
from same_server.answering.grammar import Schema
from same_server.api.openai.messages import ChatMessage, Lenient, conversation_of, shorthand
from same_server.engine.sampling import Sampling
from same_server.settings import Settings
from same_train.errors import InvalidInput, TooLarge

# Parameters of OpenAI's API and of vLLM's that would change the answer, with the values that
# would not. Any other value is refused.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "audio": (),
    "best_of": (1,),
    "echo": (False,),
    "function_call": ("auto", "none"),
    "length_penalty": (1,),
    "min_p": (0,),
    "min_tokens": (0,),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "typical_p": (1,),
    "use_beam_search": (False,),
    "verbosity": ("medium",),
    "skip_special_tokens": (True,),
    "add_generation_prompt": (True,),
    "continue_final_message": (False,),
    "include_stop_str_in_output": (False,),
} | dict.fromkeys(
    (
        *("web_search_options", "stop_token_ids", "allowed_token_ids", "bad_words", "grammar"),
        *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs"),
        *("chat_template", "truncate_prompt_tokens"),
    ),
    (),
)

Stop = Annotated[str, Field(max_length=1000)]


class JsonSchema(Lenient):
    name: str = ""
    schema_: dict[str, Any] | None = Field(None, alias="schema")


class ResponseFormat(Lenient):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class Function(Lenient):
    name: str = Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")
    parameters: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}


class Tool(Lenient):
    type: str = "function"
    function: Function | None = None


class ToolChoice(Lenient):
    type: Literal["none", "auto", "required", "function"] = "function"
    function: Function | None = None


class StreamOptions(Lenient):
    include_usage: bool = False


class ChatRequest(Lenient, extra="allow"):
    model: str = "same"
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    max_tokens: int | None = Field(None, ge=1)
    stop: Annotated[list[Stop], Field(max_length=64), shorthand(lambda s: [s], list[Stop])] = []
    temperature: float = Field(1, ge=0, le=2, description="If absent, 0 for a learned task.")
    top_p: float = Field(1, ge=0, le=1)
    top_k: int = Field(0, ge=-1, le=2**31, description="0 and -1 keep every token.")
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    repetition_penalty: float = Field(1, ge=0.01, le=100)
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = {}
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    ignore_eos: bool = False
    response_format: ResponseFormat = ResponseFormat(type="text")
    tools: list[Tool] = []
    tool_choice: Annotated[ToolChoice, shorthand(lambda s: {"type": s}, ToolChoice)] = ToolChoice(
        type="auto"
    )

    @property
    def forces_a_tool(self) -> bool:
        return self.tool_choice.type in ("required", "function")

    def ask(self, settings: Settings, places: list[str] | None = None) -> Ask:
        """`places` name the messages in errors, if they did not come as `messages`."""
        refuse_unsupported(self.model_extra, _UNSUPPORTED)
        if self.n > settings.max_n:
            raise InvalidInput(f"n is {self.n}, and max_n is {settings.max_n}.", param="n")
        if self.top_logprobs and not self.logprobs:
            raise InvalidInput("top_logprobs needs logprobs to be true.", param="top_logprobs")
        forms = self._forms()
        if len(json.dumps(forms)) > settings.max_schema_bytes:
            limit = settings.max_schema_bytes
            raise TooLarge(f"The schema is over the limit of {limit} bytes (max_schema_bytes).")
        if forms and self.ignore_eos:
            raise InvalidInput("ignore_eos cannot be used with a schema.", param="ignore_eos")
        sampling = Sampling(
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=max(0, self.top_k),
            seed=self.seed,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty,
            logit_bias=self.logit_bias,
            logprobs=self.top_logprobs if self.logprobs else None,
            ignore_eos=self.ignore_eos,
        )
        places = places or [f"messages[{index}]" for index in range(len(self.messages))]
        messages = dict(zip(places, self.messages, strict=True))
        return Ask(
            model=self.model,
            conversation=partial(conversation_of, messages, settings),
            sampling=sampling,
            greedy_for_tasks="temperature" not in self.model_fields_set,
            n=self.n,
            max_tokens=self.max_completion_tokens or self.max_tokens,
            stops=tuple(self.stop),
            forms=forms,
        )

    def _forms(self) -> dict[str, Schema]:
        """A forced call is written as the function's name, a space, and its arguments."""
        if self.forces_a_tool:
            named = self.tool_choice.function
            forms: dict[str, Schema] = {
                f"{tool.function.name} ": tool.function.parameters
                for tool in self.tools
                if tool.function and (named is None or named.name == tool.function.name)
            }
            if not forms:
                raise InvalidInput("tool_choice fits no function in tools.", param="tool_choice")
            return forms
        wanted = self.response_format
        if wanted.type != "json_schema":
            return {"": {"type": "object"}} if wanted.type == "json_object" else {}
        if wanted.json_schema is None or wanted.json_schema.schema_ is None:
            message = "The format is json_schema, but it has no 'schema', or an empty one."
            raise InvalidInput(message, param="response_format")
        return {"": wanted.json_schema.schema_}


def refuse_unsupported(given: dict[str, Any] | None, harmless: dict[str, tuple[Any, ...]]) -> None:
    for name, value in (given or {}).items():
        if name in harmless and value not in harmless[name]:
            message = f"The parameter '{name}' is not supported, and would change the answer."
            raise InvalidInput(message, param=name)
