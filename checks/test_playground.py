"""The playground in headless Chromium, which must be on PATH."""

import json
import re
import shutil
import subprocess
from decimal import Decimal
from itertools import chain

import pytest
from conftest import ROOT
from playwright.sync_api import expect, sync_playwright
from scripted import TOKEN, answering, thinking

QUESTION = "What is 37 + 48 - 15 + 6?"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """It fails a test in which the page throws, breaks its policy or asks another origin."""
    faults, origins = [], set()
    with browser.new_context(permissions=["clipboard-read"]) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield page
    assert not faults
    assert len(origins) == 1


def visit(page, server, mode=None, **settings):
    page.goto(server.url)
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    if mode:
        page.get_by_role("radio", name=mode).check()
    for name, value in settings.items():
        page.get_by_role("button", name="Settings").click()
        page.get_by_label(name).fill(str(value))
        page.keyboard.press("Escape")


def send(page, text):
    page.get_by_label("Your question").fill(text)
    page.keyboard.press("Enter")


def ask(page, text, state="finished"):
    send(page, text)
    reply = page.locator(".turn").last.locator(".reply").last
    expect(reply).to_have_attribute("data-state", state)
    return reply


def greedy(server, **early_exit):
    messages = [{"role": "user", "content": QUESTION}]
    return server.client.chat.completions.create(
        model=server.model, messages=messages, temperature=0, extra_body={"early_exit": early_exit}
    )


def test_an_example_streams_and_each_token_has_its_own_score(page, demo):
    expected = greedy(demo, return_scores=True).choices[0]
    position, scores = expected.early_exit["position"], expected.early_exit["scores"]
    visit(page, demo, Temperature=0)
    page.get_by_role("button", name=QUESTION).click()
    expect(page.locator(".status")).to_have_text(f"Early exit after {position} thinking tokens")
    expect(page.locator(".cut")).to_have_text(f"exit at {position}")
    expect(page.locator(".answer math")).to_have_text("76")
    assert page.locator(".thought").text_content() == expected.message.reasoning
    tokens = page.locator("[data-tint]")
    tints = tokens.evaluate_all("spans => spans.map(span => Number(span.dataset.tint))")
    assert tints == [round(10 * score) for score in scores]
    assert "".join(tokens.all_text_contents()) == expected.message.reasoning
    expect(tokens.last).to_have_class("last-kept")


@pytest.mark.parametrize("delta", [{}, {"content": "Well."}])
def test_a_token_before_the_thought_shifts_no_tint(page, script, delta):
    early = {"delta": delta, "token_ids": [TOKEN]}
    script.reply = lambda: [early, *thinking([0.1, 0.5, 0.9], 1000), *answering("Done.")]
    visit(page, script)
    spans = ask(page, "Think").locator(".thought span")
    tints = spans.evaluate_all("spans => spans.map(span => [span.textContent, span.dataset.tint])")
    assert tints == [["So", "1"], [" the", "5"], [" sum", "9"]]


def test_a_thought_that_the_template_opens_is_tinted(page, serve, tmp_path):
    model = shutil.copytree(ROOT / "demo", tmp_path / "model")
    template = json.loads((model / "tokenizer_config.json").read_text())["chat_template"]
    (model / "chat_template.jinja").write_text(template + "{{- '<think>\\n' }}")
    server = serve(str(model), f"--probe={model}")
    expected = greedy(server, return_scores=True).choices[0]
    visit(page, server, Temperature=0)
    tokens = ask(page, QUESTION).locator("[data-tint]")
    assert tokens.count() == expected.early_exit["position"]
    assert "".join(tokens.all_text_contents()) == expected.message.reasoning


def test_the_comparison_counts_what_the_api_counts(page, demo):
    short, long = (greedy(demo, mode=mode).usage.completion_tokens for mode in ["on", "off"])
    visit(page, demo, "Compare", Temperature=0)
    ask(page, QUESTION)
    expect(page.locator(".comparison .tokens")).to_have_text(f"{long - short} tokens saved")
    seconds = page.locator(".comparison p").last.text_content()
    gap, used, usual = map(Decimal, re.findall(r"\d+\.\d\d", seconds))
    assert gap == abs(usual - used)
    expect(page.locator(".last-kept").last).to_be_in_viewport()
    left, right = (card.bounding_box() for card in page.locator(".reply").all())
    assert left["y"] == right["y"] and left["x"] < right["x"]

    page.set_viewport_size({"width": 340, "height": 640})
    for box in ["html", "main", "#form"]:
        assert page.locator(box).evaluate("box => box.scrollWidth <= box.clientWidth"), box


def test_a_comparison_samples_both_runs_from_one_seed(page, demo):
    visit(page, demo, "Compare")
    ask(page, QUESTION)
    short, long = page.locator(".thought").all_text_contents()
    assert long.startswith(short)
    assert len({text.split("seed")[1] for text in page.locator(".speed").all_text_contents()}) == 1


def test_moving_the_rule_shows_the_cut_that_the_server_would_make(page, demo):
    visit(page, demo, "Observe", Temperature=0)
    reply = ask(page, QUESTION)
    for threshold, window in [(0.7, 10), (0, 10), (0.99, 41), (0.5, 1), (1, 10)]:
        page.get_by_label("Threshold slider").fill(str(threshold))
        page.get_by_label("Window").fill(str(window))
        report = greedy(demo, threshold=threshold, window=window).choices[0].early_exit
        cut = report["probe_position"]
        ending = f"would exit at {cut}$" if cut else "would not exit$"
        expect(reply.locator(".status")).to_have_text(re.compile(ending))


def test_markup_in_a_prompt_a_thought_or_an_answer_stays_text(page, script):
    markup = (
        "<script>document.title = 'ran'</script> <img src=x onerror=\"document.title = 'ran'\">"
    )
    picture = f"![picture]({script.url}/picture.png)"
    links = r"[link](javascript:alert(1)) $\href{javascript:alert(1)}{x}$ $\text{<b>x</b>}$"
    thought = {"delta": {"reasoning": markup}, "token_ids": [0], "early_exit": {"scores": [0.5]}}
    script.reply = lambda: [thought, *answering(*f"{markup}\n\n{picture} {links}")]
    visit(page, script)
    ask(page, markup)
    for part in [".question", ".thought", ".answer"]:
        expect(page.locator(part)).to_contain_text(markup)
    expect(page.locator("main :is(script, img, b, [href^=javascript])")).to_have_count(0)
    assert page.title() == "terminator-llm playground"


def test_answers_are_markdown_with_maths(page, script):
    text = (
        "**Roots** $x_1$, $ x_2 $ and \\(x_3\\) cost $5 or $6.\n"
        "$$\n\\frac{a}{b}\n- c\n$$\n"
        "1. Then\n   \\[\n   y\n   \\]\n\n"
        "| n |\n|--:|\n| 1 |\n\n```\n$not maths$\n```\n$\\nonsense$"
    )
    script.reply = lambda: answering(*text)
    visit(page, script)
    answer = ask(page, "Solve it").locator(".answer")
    counts = {"strong": 1, "msub": 3, ".displayed mfrac": 1, "li math": 1, "td.right": 1, "math": 5}
    assert {part: answer.locator(part).count() for part in counts} == counts
    expect(answer).to_contain_text("cost $5 or $6.")
    expect(answer.locator("code")).to_have_text(["$not maths$", r"\nonsense"])


def test_turns_build_on_each_other_until_a_new_chat(page, script):
    visit(page, script)
    ask(page, "one")
    ask(page, "two")
    page.get_by_role("button", name="New chat").click()
    ask(page, "three")
    asked = [[message["content"] for message in body["messages"]] for body in script.requests]
    assert asked == [["one"], ["one", "Done.", "two"], ["three"]]


@pytest.mark.parametrize("by", ["button", "key"])
def test_stopping_hangs_up_and_starts_no_second_run(page, script, by):
    script.reply = lambda: thinking([0.1] * 10_000, per_second=100)
    visit(page, script, "Compare")
    send(page, "Think")
    expect(page.locator("[data-tint]").first).to_be_visible()
    if by == "key":
        page.keyboard.press("Escape")
    else:
        page.get_by_role("button", name="Stop").click()
    expect(page.locator("[data-state=stopped]")).to_have_count(2)
    assert script.hung_up.wait(30) and len(script.requests) == 1


def test_a_thought_of_20000_tokens_is_whole_and_followed_to_its_end(page, script):
    scores = [0.1] * 15_000 + [1.0] * 5_000
    script.reply = lambda: chain(thinking(scores, per_second=20_000), answering("Done."))
    visit(page, script, "Observe")
    reply = ask(page, "Think")
    expect(reply.locator(".cut")).to_have_text("would exit at 15,006")
    assert reply.evaluate("card => card.querySelectorAll('[data-tint]').length") == 20_000
    expect(reply.locator(".block:last-child > :nth-last-child(2)")).to_be_in_viewport()
    page.get_by_label("Threshold slider").fill("0.5")
    expect(reply.locator(".last-kept")).to_be_in_viewport()


def test_a_refusal_is_shown_and_the_question_is_kept(page, demo):
    visit(page, demo)
    question = "1 + " * 5000
    expect(ask(page, question, "failed")).to_contain_text("maximum context length")
    expect(page.get_by_label("Your question")).to_have_value(question)


def test_a_key_is_asked_for_and_the_copied_curl_line_runs_without_holding_it(page, serve):
    page.goto(serve("--api-key=sesame", "--probe=none").url)
    expect(page.get_by_label("API key")).to_be_focused()
    for key, notice in [("wrong", "That API key is wrong"), ("sesame", "^$")]:
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_have_text(re.compile(notice))
    page.keyboard.press("Escape")
    expect(page.get_by_role("radio", name="Compare")).to_be_disabled()

    reply = ask(page, "What's 7 x 8?")
    reply.get_by_role("button", name="Copy as curl").click()
    command = page.evaluate("navigator.clipboard.readText()")
    assert "sesame" not in command
    output = subprocess.check_output(["sh", "-c", f"API_KEY=sesame; {command} -s"])
    thought = json.loads(output)["choices"][0]["message"]["reasoning"]
    assert thought == reply.locator(".thought").text_content()
