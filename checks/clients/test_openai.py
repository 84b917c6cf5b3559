import openai
import pytest
from exchange import (
    ANSWER,
    ASKED,
    FUNCTION,
    LAST_STEP,
    QUESTION,
    RESULT,
    TOOLS,
    Calculate,
    both_ways,
)


def chat(demo, streamed, **request):
    """Through `parse`, or the stream helper, which joins the chunks and parses them too."""
    request = {"model": demo.model, "temperature": 0, **request}
    if not streamed:
        return demo.client.chat.completions.parse(**request)
    options = {"include_usage": True}
    with demo.client.chat.completions.stream(**request, stream_options=options) as stream:
        return stream.get_final_completion()


def respond(demo, streamed, **request):
    request = {"model": demo.model, "temperature": 0, **request}
    if not streamed:
        return demo.client.responses.parse(**request)
    with demo.client.responses.stream(**request) as stream:
        text = "".join(
            event.delta for event in stream if event.type == "response.output_text.delta"
        )
        response = stream.get_final_response()
    assert text == response.output_text
    return response


def test_create_streams_what_it_returns(demo):
    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    request = {"model": demo.model, "messages": [ASKED], "temperature": 0, "extra_body": thinking}
    choice = demo.client.chat.completions.create(**request).choices[0]
    assert LAST_STEP in choice.message.reasoning
    assert (choice.message.content, choice.early_exit["cause"]) == (ANSWER, "probe")

    chunks = [
        chunk.choices[0] for chunk in demo.client.chat.completions.create(**request, stream=True)
    ]
    reasoning = "".join(getattr(chunk.delta, "reasoning", "") for chunk in chunks)
    assert reasoning == choice.message.reasoning
    assert "".join(chunk.delta.content or "" for chunk in chunks) == ANSWER
    assert (chunks[-1].finish_reason, chunks[-1].early_exit) == ("stop", choice.early_exit)


def test_the_stream_helper_joins_choices_and_logprobs(demo):
    request = {"messages": [ASKED], "n": 2, "logprobs": True, "top_logprobs": 2}
    whole, joined = chat(demo, False, **request), chat(demo, True, **request)
    assert joined.usage.completion_tokens == whole.usage.completion_tokens
    assert len(joined.choices) == 2
    for ours, expected in zip(joined.choices, whole.choices, strict=True):
        assert ours.message.content == ANSWER
        assert ours.message.reasoning == expected.message.reasoning
        tokens = [entry.token for entry in ours.logprobs.content]
        assert tokens == [entry.token for entry in expected.logprobs.content]


@both_ways
@pytest.mark.parametrize("budget", [-1, 5])
def test_chat_parses_a_value_after_any_exit(demo, streamed, budget):
    request = {"response_format": Calculate, "extra_body": {"thinking_token_budget": budget}}
    choice = chat(demo, streamed, messages=[ASKED], **request).choices[0]
    assert isinstance(choice.message.parsed, Calculate)
    assert choice.message.reasoning
    assert (LAST_STEP in choice.message.reasoning) == (budget < 0)


@both_ways
def test_chat_tool_loop(demo, streamed):
    tools = [openai.pydantic_function_tool(Calculate)]
    demand = {"tool_choice": "required", "parallel_tool_calls": False}
    first = chat(demo, streamed, messages=[ASKED], tools=tools, **demand).choices[0]
    [call] = first.message.tool_calls
    assert first.finish_reason == "tool_calls" and not first.message.content
    assert isinstance(call.function.parsed_arguments, Calculate)

    messages = [ASKED, first.message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    second = chat(
        demo, streamed, messages=messages, tools=tools, extra_body={"return_token_ids": True}
    )
    assert second.choices[0].finish_reason == "stop" and second.choices[0].message.content
    route = f"{demo.url}/detokenize"
    seen = demo.client.post(route, body={"tokens": second.prompt_token_ids}, cast_to=object)[
        "prompt"
    ]
    assert first.message.reasoning.strip() in seen and call.function.arguments in seen


@both_ways
def test_completions(demo, streamed):
    prompt = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
    request = {"model": demo.model, "prompt": prompt, "temperature": 0, "max_tokens": 2000}
    reply = demo.client.completions.create(**request, stream=streamed)
    text = "".join(chunk.choices[0].text for chunk in (reply if streamed else [reply]))
    assert text.startswith("<think>") and text.endswith(f"</think>\n\n{ANSWER}")


@both_ways
def test_responses_have_reasoning_and_text(demo, streamed):
    response = respond(demo, streamed, input=QUESTION)
    assert [item.type for item in response.output] == ["reasoning", "message"]
    assert LAST_STEP in response.output[0].content[0].text
    assert (response.status, response.output_text) == ("completed", ANSWER)
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens


@both_ways
def test_responses_parse_a_value(demo, streamed):
    assert isinstance(
        respond(demo, streamed, input=QUESTION, text_format=Calculate).output_parsed, Calculate
    )


@both_ways
def test_responses_tool_loop(demo, streamed):
    tools = [{"type": "function", **FUNCTION}]
    demand = {"type": "function", "name": "Calculate"}
    first = respond(demo, streamed, input=[ASKED], tools=tools, tool_choice=demand)
    assert [item.type for item in first.output] == ["reasoning", "function_call"]
    Calculate.model_validate_json(first.output[1].arguments)

    result = {"type": "function_call_output", "call_id": first.output[1].call_id, "output": RESULT}
    second = respond(demo, streamed, input=[ASKED, *first.output, result], tools=tools)
    assert second.status == "completed" and second.output_text
    assert second.usage.input_tokens > first.usage.input_tokens + first.usage.output_tokens // 2


def test_errors_have_their_class_and_field(demo):
    with pytest.raises(openai.NotFoundError):
        demo.client.chat.completions.create(model="another", messages=[ASKED])
    with pytest.raises(openai.BadRequestError) as refusal:
        named = {"type": "function", "function": {"name": "another"}}
        demo.client.chat.completions.create(
            model=demo.model, messages=[ASKED], tools=TOOLS, tool_choice=named
        )
    assert refusal.value.param == "tool_choice"
