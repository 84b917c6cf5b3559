//! `bench` and `draft-table` on the demo. They check counts, never times.

use std::path::Path;

use serde_json::{Value, json};
use terminator_cpu::InstructionSet;

use crate::binary::{Server, assert_refused, in_repository, serve, terminator};

fn rows(arguments: &[&str]) -> Vec<Value> {
    let output = terminator().arg("bench").args(arguments).arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    rows.map(Result::unwrap).collect()
}

fn engine_rows(cases: &[&str], more: &[&str]) -> Vec<Value> {
    let cases: Vec<_> = cases.iter().flat_map(|case| ["--case", case]).collect();
    rows(&[&["--device=cpu", "--threads=1", "--repeat=1"], &cases[..], more].concat())
}

fn write(folder: &Path, name: &str, contents: &str) -> String {
    std::fs::write(folder.join(name), contents).unwrap();
    folder.join(name).display().to_string()
}

/// One thought with no repeats, for three problems: only a table can draft it.
fn traces() -> String {
    let thought: Vec<u32> = (100..160).collect();
    let line =
        |problem| format!("{}\n", json!({"problem": [problem], "reasoning_content": thought}));
    (1..=3).map(line).collect()
}

#[test]
fn each_kind_of_case_counts_its_own_tokens() {
    let cases = [
        "prefill --prompt 40",
        "decode --prompt 20 --tokens 9",
        "batch --prompt 20 --tokens 5 --streams 3",
    ];
    let rows = engine_rows(&cases, &[]);
    assert_eq!(rows.iter().map(|row| &row["tokens"]).collect::<Vec<_>>(), [40, 8, 15]);
    assert_eq!((&rows[1]["tok_per_step"], &rows[1]["probe"]), (&json!(1.0), &json!(true)));
}

#[test]
fn a_replay_accepts_what_the_trace_confirms_and_builds_its_table_from_other_problems() {
    let folder = tempfile::tempdir().unwrap();
    let traces = write(folder.path(), "traces.jsonl", &traces());
    // Rows that wait for their scores leave less room for drafts, so the probe is off.
    let cases =
        ["off", "on", "table"].map(|kind| format!("replay --no-probe --speculation {kind}"));
    let cases = cases.each_ref().map(String::as_str);
    for set in InstructionSet::available() {
        let on_set = format!("--instruction-set={set}");
        let rows = engine_rows(&cases, &["--traces", &traces, "--replayed=1", "--cut=50", &on_set]);
        assert!(rows.iter().all(|row| row["tokens"] == 29));
        assert_eq!(rows[1]["tok_per_step"], 1.0);
        // The table is always right, so each step keeps as many tokens as it has cheap rows.
        let steps = 29_usize.div_ceil(set.cheap_rows());
        assert_eq!(
            (29.0 / rows[2]["tok_per_step"].as_f64().unwrap()).round(),
            steps as f64,
            "{set}"
        );
        assert!(rows[0]["speed_up"].is_null() && rows[2]["speed_up"].is_f64());
    }

    let all_replayed = ["bench", "--traces", &traces, "--replayed=3"];
    assert_refused(terminator().args(all_replayed), "more --traces than --replayed");
}

#[test]
fn a_case_that_would_not_run_as_written_is_refused() {
    let bench = |case| ["bench", "--device=cpu", "--max-num-seqs=2", "--case", case];
    assert_refused(terminator().args(bench("decode --prompt 9999")), "the context is only");
    assert_refused(terminator().args(bench("decode --streams 3")), "--max-num-seqs is 2");
    assert_refused(terminator().args(bench("replay")), "needs --traces");
}

#[test]
fn a_table_is_the_same_however_its_traces_were_saved_and_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let build = |name: &str, contents: &str| {
        let mut command = terminator();
        command.current_dir(&folder).args(["draft-table", "--out", &format!("{name}.bin")]);
        command.arg(write(folder.path(), name, contents));
        command
    };
    let as_saved = format!("\u{feff}{}", traces().replace('\n', "\r\n\r\n"));
    let [clean, saved] = [("clean", traces()), ("saved", as_saved)].map(|(name, contents)| {
        assert!(build(name, &contents).output().unwrap().status.success());
        std::fs::read(folder.path().join(format!("{name}.bin"))).unwrap()
    });
    assert_eq!(clean, saved);
    assert_refused(&mut build("clean", &traces()), "cannot create clean.bin");
    assert_refused(&mut build("text", "\n{\"content\": \"Hi\"}"), "line 2: the trace is text");
    assert_refused(&mut build("other", "{\"answer\": 4}"), "neither `reasoning_content` nor");
}

#[test]
fn a_server_is_timed_to_its_first_token_and_to_its_answer() {
    let server = Server::start(&mut serve(&[]));
    let problems = in_repository("demo/problems.jsonl").display().to_string();
    let target = ["http", "--url", server.row("URL"), "--requests=3", "--streams=2"];
    let budget = r#"--body={"thinking_token_budget": 8, "max_tokens": 60}"#;
    let answered = rows(&[&target[..], &["--problems", &problems, budget]].concat());
    assert!(answered.iter().all(|row| row["requests"] == 3), "{answered:?}");

    let fixed = rows(&[&target[..], &["--prompt=4", "--tokens=6"]].concat());
    let tokens = fixed.iter().find(|row| row["measure"] == "tokens in a reply");
    assert_eq!(tokens.unwrap()["mean"], 6.0);
    assert_refused(terminator().arg("bench").args(target).arg("--model=other"), "404");
}
