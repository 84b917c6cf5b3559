//! Collecting from a URL.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;
use terminator_lab::collect::{Collection, Settings, Source, Summary};
use terminator_lab::{Problem, Remote, RemoteOptions, Shard, Solution, Trace, jsonl};

use crate::assert_fails;
use crate::mock::{Mock, saying};

/// The problems are "0", "1" and so on.
fn collect(remote: &Remote, count: u64, folder: &Path) -> Result<Summary> {
    let problem =
        |at: u64| Problem { sample_idx: at, problem: at.to_string(), ..Problem::default() };
    let problems: Vec<_> = (0..count).map(problem).collect();
    let settings = Settings {
        model: Value::Null,
        instruction: None,
        samples: 1,
        shard: Shard::WHOLE,
        seed: 0,
        max_tokens: None,
        sampling: json!({"top_k": 20, "top_p": null}),
    };
    Collection::open(&folder.join("traces.jsonl"), &problems, settings)?.run(Source::Remote(remote))
}

fn solutions(folder: &Path) -> Vec<Solution> {
    let traces = jsonl::read::<Trace>(&folder.join("traces.jsonl")).unwrap();
    traces.flat_map(|trace| trace.unwrap().sampled_solutions).collect()
}

#[test]
fn thoughts_and_confidence_are_read_as_each_kind_of_server_sends_them() {
    let mock = Mock::start(|problem| {
        let top = json!([{"logprob": -0.5}, {"logprob": -2.5}]);
        let logprobs = json!({"content": [{"logprob": -0.5, "top_logprobs": top}]});
        let message = match problem {
            "0" => json!({"reasoning": "Hmm", "content": "4"}),
            "1" => json!({"reasoning_content": "Hmm", "reasoning": "Hmm", "content": "4"}),
            "2" => json!({"reasoning_content": null, "content": "<think>Hmm</think>4"}),
            _ => json!({"content": "[THINK]Hmm[/THINK]4"}),
        };
        (200, json!({"choices": [{"message": message, "logprobs": logprobs}]}))
    });
    let folder = TempDir::new().unwrap();
    let extra_body = json!({"seed": null, "min_p": 0.1}).as_object().unwrap().clone();
    let options =
        RemoteOptions { api_key: Some("secret\r\n".into()), extra_body, ..mock.options() };
    collect(&Remote::connect(options).unwrap(), 4, folder.path()).unwrap();
    let expected = Solution {
        reasoning_content: Some("Hmm".into()),
        content: Some("4".into()),
        log_probs: Some(vec![0.5]),
        self_certainty: Some(vec![1.5]),
        ..Solution::default()
    };
    assert_eq!(solutions(folder.path()), vec![expected; 4]);

    let (head, body) = mock.requests.recv().unwrap();
    assert!(head.contains("authorization: bearer secret"), "{head}");
    assert_eq!(
        [&body["model"], &body["top_k"], &body["min_p"]],
        [&json!("m"), &json!(20), &json!(0.1)]
    );
    assert!(body.get("seed").or(body.get("top_p")).is_none(), "{body}");
}

#[test]
fn passing_failures_are_retried() {
    let mut failures = vec![429, 0];
    let mock = Mock::start(move |_| failures.pop().map_or(saying("4"), |it| (it, Value::Null)));
    let folder = TempDir::new().unwrap();
    assert_eq!(collect(&mock.remote(2), 1, folder.path()).unwrap().solutions, 1);
    assert_eq!(mock.requests.try_iter().count(), 3);
}

#[test]
fn retries_end_and_the_next_run_does_only_what_is_left() {
    let failing = Mock::start(|it| if it == "2" { (503, json!("busy")) } else { saying(it) });
    let folder = TempDir::new().unwrap();
    assert_fails(collect(&failing.remote(1), 4, folder.path()), "still fails after 1 retries: 503");
    assert_eq!(failing.requests.try_iter().count(), 4);

    let healthy = Mock::start(saying);
    collect(&healthy.remote(0), 4, folder.path()).unwrap();
    assert_eq!(healthy.requests.try_iter().count(), 2);
    let replies = solutions(folder.path()).into_iter().flat_map(|solution| solution.content);
    assert_eq!(replies.collect::<String>(), "0123");
}

#[test]
fn one_refused_problem_is_left_out_but_a_refused_run_stops() {
    let refusal = |status| (status, json!({"error": {"message": "too \u{1b}long"}}));
    let picky = Mock::start(move |it| if it == "0" { refusal(400) } else { saying(it) });
    let summary = collect(&picky.remote(5), 3, TempDir::new().unwrap().path()).unwrap();
    assert_eq!((summary.problems, summary.refused, summary.without_thought), (2, 1, 2));

    for (status, problems, requests, cause) in
        [(400, 2, 2, "too  long"), (400, 500, 20, "every request"), (401, 500, 1, "--api-key")]
    {
        let mock = Mock::start(move |_| refusal(status));
        assert_fails(collect(&mock.remote(5), problems, TempDir::new().unwrap().path()), cause);
        assert_eq!(mock.requests.try_iter().count(), requests);
    }
}
