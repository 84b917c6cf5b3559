//! How a request steers the exit, and how a reply reports it.

use serde_json::{Value, json};
use terminator_engine::ExitMode;

use crate::model::{Model, qwen};
use crate::server::{CHAT, EXIT_MESSAGE, Servers, Setup, ask, every_route, with};

/// 10 low scores, 10 middling ones and 30 high ones.
fn model() -> Model {
    qwen(&format!("<think>{}{}{}</think>Yes", "a".repeat(10), "1".repeat(10), "A".repeat(30)))
}

fn report(cause: &str, position: usize, probe_position: Option<usize>) -> Value {
    json!({"cause": cause, "position": position, "probe_position": probe_position, "trial_position": null, "trial_tokens": 0})
}

#[tokio::test]
async fn settings_move_the_cut() {
    let servers = Servers::start(&model()).await;
    let probe = |position| report("probe", position, Some(position));
    let (off, observe) = (json!({"mode": "off"}), json!({"mode": "observe"}));
    for (fields, expected) in [
        (json!({}), probe(26)),
        (json!({"early_exit": {"mode": null, "window": null}}), probe(26)),
        (json!({"early_exit": off}), report("model", 50, None)),
        (json!({"early_exit": observe}), report("model", 50, Some(26))),
        (json!({"early_exit": {"threshold": 0.5}}), probe(16)),
        (json!({"early_exit": {"threshold": 0.9}}), report("model", 50, None)),
        (json!({"early_exit": {"window": 4}}), probe(23)),
        (json!({"chat_template_kwargs": {"early_exit": off}}), report("model", 50, None)),
        (json!({"chat_template_kwargs": {"early_exit": off}, "early_exit": {}}), probe(26)),
        (json!({"reasoning_effort": "minimal"}), probe(12)),
        (json!({"reasoning_effort": "low"}), probe(13)),
        (json!({"reasoning_effort": "medium"}), probe(26)),
        (json!({"reasoning_effort": "high"}), probe(31)),
        (json!({"reasoning_effort": "xhigh"}), report("model", 50, None)),
        (json!({"reasoning_effort": "none"}), Value::Null),
        (
            json!({"reasoning_effort": "low", "early_exit": {"threshold": 0.7, "window": 10}}),
            probe(26),
        ),
        (
            json!({"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": true}}),
            probe(26),
        ),
        (json!({"thinking_token_budget": 5}), report("budget", 5, None)),
        (json!({"reasoning_budget_tokens": 0}), report("budget", 0, None)),
        (
            json!({"thinking_budget_tokens": 7, "thinking_token_budget": -1}),
            report("budget", 7, None),
        ),
        (json!({"thinking_token_budget": 40}), probe(26)),
        (
            json!({"thinking_token_budget": 40, "early_exit": observe}),
            report("budget", 40, Some(26)),
        ),
    ] {
        assert_eq!(servers.choice(fields.clone()).await["early_exit"], expected, "{fields}");
    }
}

#[tokio::test]
async fn there_is_one_score_for_each_kept_token_on_every_route() {
    let servers = Servers::start(&model()).await;
    let scores = [[0.1; 10].as_slice(), &[0.6; 10], &[0.9; 6]].concat();
    let expected = with(report("probe", 26, Some(26)), json!({"scores": scores}));
    for (path, request) in every_route() {
        let request = with(request, json!({"early_exit": {"return_scores": true}}));
        let reply = servers.reply(path, &request).await;
        assert_eq!(
            reply.get("choices").map_or(&reply, |it| &it[0])["early_exit"],
            expected,
            "{path}"
        );
    }
    let fields = json!({"early_exit": {"return_scores": true}, "thinking_token_budget": 0});
    assert_eq!(servers.choice(fields).await["early_exit"]["scores"], json!([]));
}

#[tokio::test]
async fn the_forced_message_is_counted_but_not_shown() {
    let model = model();
    let servers = Servers::start(&model).await;
    for (exit, message) in
        [(json!({}), EXIT_MESSAGE), (json!({"message": ""}), ""), (json!({"message": "é"}), "é")]
    {
        let fields =
            json!({"thinking_token_budget": 2, "return_token_ids": true, "early_exit": exit});
        let reply = servers.reply(CHAT, &ask(fields)).await;
        let choice = &reply["choices"][0];
        assert_eq!(
            choice["token_ids"],
            model.encode(&format!("<think>aa{message}</think>Yes<|im_end|>"))
        );
        assert_eq!(
            (&choice["message"]["reasoning"], &choice["message"]["content"]),
            (&json!("aa"), &json!("Yes"))
        );
        assert_eq!(reply["usage"]["completion_tokens"], 8 + message.len());
        assert_eq!(
            reply["usage"]["completion_tokens_details"]["reasoning_tokens"],
            4 + message.len()
        );
        assert_eq!(choice["finish_reason"], "stop");
    }
    let cut = servers.choice(json!({"thinking_token_budget": 2, "max_tokens": 5})).await;
    assert_eq!(
        (&cut["finish_reason"], &cut["message"]["content"]),
        (&json!("length"), &Value::Null)
    );
}

#[tokio::test]
async fn a_cut_waits_for_the_end_of_a_character() {
    let servers = Servers::start(&qwen("<think>a€€</think>€")).await;
    let choice = servers.choice(json!({"thinking_token_budget": 2})).await;
    assert_eq!(
        (&choice["message"]["reasoning"], &choice["message"]["content"]),
        (&json!("a€"), &json!("€"))
    );
}

#[tokio::test]
async fn a_request_overrides_the_servers_mode() {
    let setup = Setup { server: |config| config.exit.mode = ExitMode::Observe, ..Setup::default() };
    let server = setup.start(&model()).await;
    for (exit, cause) in [(json!(null), "model"), (json!({"mode": "on"}), "probe")] {
        let reply = server.ok(CHAT, &ask(json!({"early_exit": exit}))).await;
        assert_eq!(reply["choices"][0]["early_exit"]["cause"], cause);
    }
}

#[tokio::test]
async fn with_no_probe_budgets_hold_and_scores_are_refused() {
    let setup = Setup { limits: |limits| limits.has_probe = false, ..Setup::default() };
    let server = setup.start(&model()).await;
    for (exit, param) in [
        (json!({"mode": "on"}), "early_exit.mode"),
        (json!({"mode": "observe"}), "early_exit.mode"),
        (json!({"signal": "probe"}), "early_exit.signal"),
        (json!({"signal": "both", "mode": "on"}), "early_exit.signal"),
        (json!({"mode": "off", "return_scores": true}), "early_exit.return_scores"),
    ] {
        assert_eq!(server.refusal(CHAT, &ask(json!({"early_exit": exit}))).await["param"], param);
    }
    let fields = json!({"thinking_token_budget": 30, "reasoning_effort": "low", "early_exit": {"message": ""}});
    let reply = server.ok(CHAT, &ask(fields)).await;
    assert_eq!(reply["choices"][0]["early_exit"], report("budget", 30, None));
}
