"""Whatever the demo writes under a schema from pydantic, pydantic and jsonschema accept."""

import json
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    colour: Literal["black"] = "black"


class GingerCat(BaseModel):
    kind: Literal["cat"] = "cat"
    colour: Literal["ginger"] = "ginger"


class Dog(BaseModel):
    barks: bool
    kind: Literal["dog", "puppy"]


class Owner(BaseModel):
    """One union inside another, with tags that have defaults."""

    pet: Annotated[Cat | GingerCat, Field(discriminator="colour")] | Dog = Field(
        discriminator="kind"
    )


class Leaf(BaseModel):
    op: Literal[0]


class Not(BaseModel):
    """A union that holds itself, with numbers for tags."""

    op: Literal[1]
    of: "Leaf | Not" = Field(discriminator="op")


@pytest.mark.parametrize("model", [Owner, Not])
def test_a_discriminated_union_gives_valid_values(demo, model):
    schema = model.model_json_schema()
    reply = demo.client.chat.completions.create(
        model=demo.model,
        messages=[{"role": "user", "content": "What is 1 + 2?"}],
        response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
        n=32,
        seed=0,
        temperature=2,
        extra_body={"top_k": 0, "top_p": 1},
    )
    texts = [it.message.content for it in reply.choices if it.finish_reason == "stop"]
    values = {repr(model.model_validate_json(text)) for text in texts}
    assert len(values) > 1
    for text in texts:
        jsonschema.validate(json.loads(text), schema)
