//! Hub ids and presets, against a stand-in for the hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc::{Receiver, Sender, channel};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::binary::{Server, assert_refused, command, in_repository, serve};

const COMMIT: &str = "0123456789012345678901234567890123456789";

/// A repository's file, from the model crate's fixtures. `None` for a repository that is not public.
fn content(repository: &str, file: &str) -> Option<Option<Vec<u8>>> {
    let (fixture, holds) = match repository {
        "tiny/qwen3" | "Qwen/Qwen3-8B" => ("qwen3", file != "terminator.pt"),
        "someone/Probe" | "acnagle/Terminator-Qwen3-8B" => ("qwen3", file == "terminator.pt"),
        "mistralai/Ministral-3-8B-Reasoning-2512" => ("ministral", file != "terminator.pt"),
        _ => return None,
    };
    let path = match file {
        "tokenizer.json" => "demo/tokenizer.json".into(),
        _ => format!("crates/model/tests/fixtures/{fixture}/{file}"),
    };
    Some(std::fs::read(in_repository(&path)).ok().filter(|_| holds))
}

/// The files of the data set `tiny/sums`: one table in two parts, and another.
const TABLES: [(&str, &str); 3] = [
    ("data/train-00000-of-00002.parquet", "crates/lab/tests/fixtures/snappy.parquet"),
    ("data/train-00001-of-00002.parquet", "crates/lab/tests/fixtures/zstd.parquet"),
    ("test.jsonl", "demo/problems.jsonl"),
];

fn resource(path: &str) -> Option<Option<Vec<u8>>> {
    if path.starts_with("api/datasets/tiny/sums/tree/") {
        let entry = |path| json!({"type": "file", "oid": COMMIT, "size": 1, "path": path});
        let files: Value =
            TABLES.iter().map(|table| table.0).chain(["README.md"]).map(entry).collect();
        return Some(Some(files.to_string().into()));
    }
    let (repository, file) = path.split_once("/resolve/")?;
    let (_revision, file) = file.split_once('/')?;
    match TABLES.iter().find(|table| repository == "datasets/tiny/sums" && table.0 == file) {
        Some(table) => Some(std::fs::read(in_repository(table.1)).ok()),
        None => content(repository, file),
    }
}

fn answer(mut stream: TcpStream, requests: &Sender<String>) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let words: Vec<_> = head[0].split(' ').collect();
    let path = &words[1][1..];
    let (repository, rest) = path.split_once("/resolve/").unwrap_or((path, "/"));
    let (_revision, file) = rest.split_once('/').unwrap();
    requests.send(format!("{} {repository}/{file}", words[0])).unwrap();
    let (status, body) = match resource(path) {
        Some(Some(body)) => (200, body),
        Some(None) => (404, Vec::new()),
        None => (401, Vec::new()),
    };
    let head = format!(
        "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\nETag: \"{}\"\r\n\
         X-Repo-Commit: {COMMIT}\r\n\r\n",
        body.len(),
        file.replace('/', "-")
    );
    let body = if words[0] == "GET" { &body[..] } else { &[] };
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
}

struct Hub {
    endpoint: String,
    home: TempDir,
    requests: Receiver<String>,
}

impl Hub {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = channel();
        std::thread::spawn(move || listener.incoming().for_each(|s| answer(s.unwrap(), &sender)));
        Self { endpoint, home: TempDir::new().unwrap(), requests }
    }

    fn serve(&self, arguments: &[&str]) -> Command {
        self.reach(serve(arguments))
    }

    fn reach(&self, mut command: Command) -> Command {
        command.env("HF_ENDPOINT", &self.endpoint).env("HF_HOME", self.home.path());
        command.env_remove("HF_HUB_OFFLINE");
        command
    }

    fn downloads(&self) -> Vec<String> {
        let downloads = self.requests.try_iter();
        downloads.filter_map(|request| Some(request.strip_prefix("GET ")?.into())).collect()
    }
}

#[test]
fn a_probe_package_fetches_its_base_model_once() {
    let hub = Hub::start();
    let server = Server::start(&mut hub.serve(&["someone/Probe"]));
    assert!(server.row("Model").starts_with("Probe (tiny/qwen3)"), "{}", server.summary);
    let expected = [
        "someone/Probe/terminator.pt",
        "tiny/qwen3/config.json",
        "tiny/qwen3/generation_config.json",
        "tiny/qwen3/tokenizer.json",
        "tiny/qwen3/model.safetensors",
    ];
    assert_eq!(hub.downloads(), expected);

    Server::start(&mut hub.serve(&["someone/Probe"]));
    let repeated: Vec<_> = hub.requests.try_iter().collect();
    assert!(repeated.iter().all(|request| request.starts_with("HEAD")), "{repeated:?}");
    Server::start(hub.serve(&["someone/Probe"]).env("HF_HUB_OFFLINE", "1"));
    assert_eq!(hub.requests.try_iter().count(), 0);
}

#[test]
fn a_cached_model_starts_when_the_hub_fails() {
    let hub = Hub::start();
    Server::start(&mut hub.serve(&["tiny/qwen3"]));
    // Other clients leave no record of the files that a repository lacks.
    std::fs::remove_dir_all(hub.home.path().join("hub/models--tiny--qwen3/.no_exist")).unwrap();
    let refusing = format!("{}/private", hub.endpoint);
    Server::start(hub.serve(&["tiny/qwen3"]).env("HF_ENDPOINT", refusing));
}

#[test]
fn ministrals_preset_follows_the_index_and_says_that_it_has_no_probe() {
    let hub = Hub::start();
    let server = Server::start(&mut hub.serve(&["ministral-8b"]));
    assert!(server.summary.contains("No probe is published"), "{}", server.summary);
    let requests: Vec<_> = hub.requests.try_iter().collect();
    assert!(requests.iter().any(|request| request.contains("model-00001")), "{requests:?}");
    assert!(!requests.iter().any(|request| request.contains("consolidated")), "{requests:?}");
}

#[test]
fn refusals_come_before_the_weights_are_fetched() {
    let hub = Hub::start();
    assert_refused(&mut hub.serve(&["tiny/misspelt"]), "Check the spelling");
    assert_refused(&mut hub.serve(&["qwen3-8b"]), "\"tiny/qwen3\", not for Qwen/Qwen3-8B");
    let oversized = [
        "tiny/qwen3",
        "--kv-cache-tokens=1000000000",
        "--hf-overrides={\"num_hidden_layers\": 1000}",
    ];
    assert_refused(&mut hub.serve(&oversized), "too little memory");
    assert_refused(&mut hub.serve(&["tiny/qwen3", "--quantization=fp8"]), "on the CPU, use int8");
    assert!(!hub.downloads().iter().any(|file| file.ends_with(".safetensors")));
}

#[test]
fn problems_come_from_one_table_of_a_data_set() {
    let hub = Hub::start();
    let collect = |source: &str| {
        let mut collect = hub.reach(command("collect", &["--max-tokens=1", "--problems", source]));
        collect.arg("--out").arg(hub.home.path().join("traces.jsonl"));
        collect
    };
    assert_refused(&mut collect("tiny/misspelt"), "the hub does not list such a data set");
    assert_refused(&mut collect("tiny/sums"), "it names 2 tables");
    hub.downloads();

    let output = collect("tiny/sums:train").output().unwrap();
    assert!(output.stdout.starts_with(b"6 traces of 6 problems"), "{output:?}");
    let parts = [TABLES[0].0, TABLES[1].0].map(|part| format!("datasets/tiny/sums/{part}"));
    assert_eq!(hub.downloads()[1..], parts);
}
