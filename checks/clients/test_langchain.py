import functools
import operator

import pytest
from exchange import ANSWER, QUESTION, RESULT, Calculate, both_ways
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI


@pytest.fixture(params=["chat", "responses"])
def model(demo, request):
    return ChatOpenAI(
        model=demo.model,
        base_url=f"{demo.url}/v1",
        api_key="unused",
        max_retries=0,
        temperature=0,
        stream_usage=True,
        use_responses_api=request.param == "responses",
    )


def ask(model, streamed, messages):
    return (
        functools.reduce(operator.add, model.stream(messages))
        if streamed
        else model.invoke(messages)
    )


@both_ways
def test_an_answer_with_its_usage(model, streamed):
    reply = ask(model, streamed, QUESTION)
    assert reply.text == ANSWER
    assert reply.usage_metadata["output_token_details"]["reasoning"] > 0


@both_ways
def test_structured_output(model, streamed):
    structured = model.with_structured_output(Calculate)
    value = list(structured.stream(QUESTION))[-1] if streamed else structured.invoke(QUESTION)
    assert isinstance(value, Calculate)


@both_ways
def test_tool_loop(model, streamed):
    asked = HumanMessage(QUESTION)
    first = ask(model.bind_tools([Calculate], tool_choice="Calculate"), streamed, [asked])
    [call] = first.tool_calls
    Calculate.model_validate(call["args"])

    result = ToolMessage(RESULT, tool_call_id=call["id"])
    second = ask(model.bind_tools([Calculate]), streamed, [asked, first, result])
    assert second.text and not second.tool_calls
    assert second.usage_metadata["input_tokens"] > first.usage_metadata["input_tokens"]


def test_a_long_prompt_is_known_as_an_overflow(model):
    with pytest.raises(ContextOverflowError):
        model.invoke("1 + " * 10_000)
