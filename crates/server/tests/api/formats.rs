//! Structured output in chat.

use serde_json::json;

use crate::model::qwen;
use crate::server::{CHAT, Server, Servers, ask};

#[tokio::test]
async fn every_kind_of_format_binds_the_answer() {
    let servers = Servers::start(&qwen("<think>hm</think>no")).await;
    let seven = json!({"const": 7});
    for (outputs, answer) in [
        (json!({"regex": "[x-z]{3}"}), "xxx"),
        (json!({"choice": ["yes", "never"]}), "never"),
        (json!({"grammar": "root ::= \"n\" [0-9]"}), "n0"),
        (json!({"grammar": "start: \"n\" /[5-9]/"}), "n5"),
        (json!({"json": seven}), "7"),
        (json!({"json": seven.to_string()}), "7"),
    ] {
        let choice = servers.choice(json!({"structured_outputs": outputs})).await;
        assert_eq!(choice["message"]["content"], answer);
    }
    let servers = Servers::start(&qwen("<think>hm</think>{\"a\": 1} and more")).await;
    for fields in [
        json!({"response_format": {"type": "json_object"}}),
        json!({"structured_outputs": {"json_object": true}, "response_format": {"type": "text"}}),
    ] {
        assert_eq!(servers.choice(fields).await["message"]["content"], "{\"a\": 1}");
    }
}

#[tokio::test]
async fn a_grammar_that_cannot_take_a_draft_back_still_binds() {
    let servers = Servers::start(&qwen(&format!("<think>hm</think>{}", "abc".repeat(20)))).await;
    let grammar = "start: word \"!\"\nword[max_tokens=30]: /[a-c]+/";
    let choice = servers.choice(json!({"structured_outputs": {"grammar": grammar}})).await;
    let answer = choice["message"]["content"].as_str().unwrap();
    assert!(answer.starts_with("abcabc") && answer.ends_with('!'), "{answer}");
}

#[tokio::test]
async fn a_grammar_that_demands_a_thinking_marker_is_the_callers_fault() {
    let server = Server::start(&qwen("<think>hm</think>no")).await;
    for grammar in ["start: <think>", "start: </think>", "start: \"n\" <think>"] {
        let request = ask(json!({"structured_outputs": {"grammar": grammar}}));
        let error = server.refusal(CHAT, &request).await;
        assert!(error["message"].as_str().unwrap().contains("thinking marker"), "{error}");
    }
}

#[tokio::test]
async fn a_dead_end_inside_the_answer_names_its_field_and_is_no_finish() {
    let server = Server::start(&qwen("<think>hm</think>no")).await;
    let grammar = r#"start: "yes" | "n" rest
        rest: /[^\s\S]/"#;
    let request = ask(json!({"structured_outputs": {"grammar": grammar}}));
    let error = server.refusal(CHAT, &request).await;
    assert_eq!(error["param"], "structured_outputs.grammar");
    let events = server.events(CHAT, &request).await;
    assert_eq!(events[events.len() - 2].data["error"], error);
    assert!(events.iter().all(|event| event.data["choices"][0]["finish_reason"].is_null()));
}
