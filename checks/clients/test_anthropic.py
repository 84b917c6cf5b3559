import anthropic
import pytest
from exchange import ANSWER, ASKED, FUNCTION, LAST_STEP, RESULT, Calculate, both_ways

THINKING = {"type": "enabled", "budget_tokens": 1024}


@pytest.fixture
def messages(demo):
    return anthropic.Anthropic(base_url=demo.url, api_key="unused", max_retries=0).messages


@pytest.fixture
def ask(demo, messages):
    def ask(streamed, **request):
        greedy = {"extra_body": {"temperature": 0}}
        request = {
            "model": demo.model,
            "max_tokens": 2000,
            "thinking": THINKING,
            **greedy,
            **request,
        }
        if not streamed:
            return messages.create(**request)
        with messages.stream(**request) as stream:
            return stream.get_final_message()

    return ask


@both_ways
def test_thinking_comes_before_text(demo, messages, ask, streamed):
    request = {"system": "Be brief.", "messages": [ASKED]}
    reply = ask(streamed, **request)
    thinking, text = reply.content
    assert LAST_STEP in thinking.thinking
    assert (text.text, reply.stop_reason) == (ANSWER, "end_turn")
    counted = messages.count_tokens(model=demo.model, thinking=THINKING, **request)
    assert counted.input_tokens == reply.usage.input_tokens + (
        reply.usage.cache_read_input_tokens or 0
    )


@both_ways
def test_a_stop_sequence_is_named(ask, streamed):
    reply = ask(streamed, messages=[ASKED], stop_sequences=["76"])
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "76")
    assert reply.content[-1].text == ANSWER.split("76")[0]


@both_ways
def test_tool_loop(ask, streamed):
    tools = [{"name": "Calculate", "input_schema": FUNCTION["parameters"]}]
    demand = {"type": "tool", "name": "Calculate"}
    first = ask(streamed, messages=[ASKED], tools=tools, tool_choice=demand)
    assert [block.type for block in first.content] == ["thinking", "tool_use"]
    assert first.stop_reason == "tool_use"
    Calculate.model_validate(first.content[1].input)

    result = {"type": "tool_result", "tool_use_id": first.content[1].id, "content": RESULT}
    turns = [
        ASKED,
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    second = ask(streamed, messages=turns, tools=tools)
    assert second.stop_reason == "end_turn" and second.content[-1].text


def test_errors_have_anthropics_shape(ask):
    with pytest.raises(anthropic.BadRequestError) as refusal:
        ask(False, messages=[])
    assert refusal.value.body["error"]["type"] == "invalid_request_error"
