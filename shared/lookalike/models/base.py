"""The base classes and field types that all schemas share."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, StringConstraints, ValidationError

from lookalike.errors import InvalidError
from lookalike.methods import list_methods, list_selectable_descriptors

if TYPE_CHECKING:
    type Method = str
    type DescriptorName = str
else:
    type Method = Literal[*list_methods()]
    type DescriptorName = Literal[*list_selectable_descriptors()]
type JsonObject = dict[str, JsonValue]
type GroupValue = str | bool | int | float

MAX_ID_LENGTH = 600


def _check_id(text: str) -> str:
    if text in {".", ".."}:
        raise ValueError("an id cannot be '.' or '..', which no URL can represent")
    if any(character < " " or character == "\x7f" for character in text):
        raise ValueError("an id cannot hold control characters such as a tab or a line break")
    return text


ImageId = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH), AfterValidator(_check_id)]
CollectionName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]
Url = Annotated[str, StringConstraints(pattern=r"^(?i:https?)://[^\x00-\x1f]+$", max_length=8000)]
Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=4000)]
FieldName = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", min_length=1, max_length=200)]
FrameNumber = Annotated[int, Field(ge=0, lt=2**31)]


def parse_model[Model: BaseModel](model: type[Model], source: object, subject: str) -> Model:
    """Validate `source`, JSON text or parsed values, as `model`. Raise InvalidError, which starts with `subject`."""
    try:
        return model.model_validate_json(source) if isinstance(source, str | bytes) else model.model_validate(source)
    except ValidationError as error:
        messages = [
            ": ".join(filter(None, [".".join(map(str, detail["loc"])), detail["msg"].removeprefix("Value error, ")]))
            for detail in error.errors()[:5]
        ]
        raise InvalidError(f"{subject} is not valid. {'; '.join(messages)}.") from None


class Request(BaseModel):
    """The base of request schemas. An unknown field is an error, so that a misspelling is never ignored."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class Response(BaseModel):
    """The base of response schemas. Unknown fields are ignored, so that an older client can read a newer server."""

    model_config = ConfigDict(defer_build=True)


class Problem(Response):
    type: str
    title: str
    status: int
    detail: str


class Paging(Request):
    offset: int = Field(0, ge=0, le=2**31)
    limit: int = Field(100, ge=1)
