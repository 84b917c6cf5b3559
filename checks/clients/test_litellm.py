import litellm
import pytest
from exchange import ANSWER, ASKED, LAST_STEP, RESULT, TOOLS, Calculate, both_ways

litellm.disable_hf_tokenizer_download = True


@pytest.fixture(params=["hosted_vllm", "openai"])
def ask(demo, request):
    server = {
        "model": f"{request.param}/{demo.model}",
        "api_base": f"{demo.url}/v1",
        "api_key": "unused",
    }

    def ask(streamed, **fields):
        reply = litellm.completion(**server, temperature=0, stream=streamed, **fields)
        return (litellm.stream_chunk_builder(list(reply)) if streamed else reply).choices[0]

    return ask


@both_ways
def test_reasoning_and_content(ask, streamed):
    message = ask(streamed, messages=[ASKED]).message
    assert LAST_STEP in message.reasoning_content
    assert message.content == ANSWER


@both_ways
def test_structured_output(ask, streamed):
    Calculate.model_validate_json(
        ask(streamed, messages=[ASKED], response_format=Calculate).message.content
    )


@both_ways
def test_tool_loop(ask, streamed):
    demand = {"type": "function", "function": {"name": "Calculate"}}
    first = ask(streamed, messages=[ASKED], tools=TOOLS, tool_choice=demand)
    [call] = first.message.tool_calls
    assert first.finish_reason == "tool_calls"
    Calculate.model_validate_json(call.function.arguments)

    result = {"role": "tool", "tool_call_id": call.id, "content": RESULT}
    second = ask(streamed, messages=[ASKED, first.message, result], tools=TOOLS)
    assert second.finish_reason == "stop" and second.message.content


def test_a_long_prompt_is_known_as_an_overflow(ask):
    with pytest.raises(litellm.ContextWindowExceededError):
        ask(False, messages=[{"role": "user", "content": "1 + " * 10_000}])
