"""The fields that are read from WebShop's files. Imported on first use, since pydantic is slow to load."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter

LONGEST_TEXT = 100_000
# The scraper wrote '' or null for whatever a page lacked, in fields of any type.
Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
Lines = Annotated[list[Text], BeforeValidator(lambda value: [value] if isinstance(value, str | None) else value)]


class Entry(BaseModel):
    model_config = ConfigDict(str_max_length=LONGEST_TEXT)


class Choice(Entry):
    value: Text


class Item(Entry):
    asin: str
    name: Text
    full_description: Text
    small_description: Lines
    pricing: Text
    query: Text
    product_category: Text
    customization_options: Annotated[dict[str, list[Choice] | None], BeforeValidator(lambda value: value or {})]


class Attributes(Entry):
    attributes: list[str] = []
    instruction: Text = ""
    instruction_attributes: list[str] | None = None


class Instruction(Entry):
    instruction: str
    instruction_attributes: list[str]
    instruction_options: list[str]


ITEMS = TypeAdapter[Any](list[Item])
ATTRIBUTES = TypeAdapter[Any](dict[str, Attributes])
INSTRUCTIONS = TypeAdapter[Any](dict[str, list[Instruction]])
