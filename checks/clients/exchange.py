"""What every client asks the demo, and what it must get back.

The demo never chooses to call a tool, so each loop demands the first call. The schemas allow few
values, which lets the grammar alone lead it to a valid one.
"""

from typing import Literal

import pytest
from pydantic import BaseModel

QUESTION = "What is 37 + 48 - 15 + 6?"
ASKED = {"role": "user", "content": QUESTION}
LAST_STEP = "70 + 6 = 76"
ANSWER = r"The answer is \boxed{76}."
RESULT = "76"

both_ways = pytest.mark.parametrize("streamed", [False, True])


class Calculate(BaseModel):
    """Works out a sum."""

    operation: Literal["add", "subtract"]
    exact: bool


FUNCTION = {
    "name": "Calculate",
    "description": Calculate.__doc__,
    "parameters": Calculate.model_json_schema(),
}
TOOLS = [{"type": "function", "function": FUNCTION}]
