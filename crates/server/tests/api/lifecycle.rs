//! Loading, a full queue, clients that hang up, a lost device and shutting down.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::{join_all, pending};
use serde_json::{Value, json};
use terminator_engine::{Constraint, Request};
use terminator_server::{Http, serve};
use terminator_step::Token;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::fold;
use crate::model::{Model, qwen};
use crate::server::{
    CHAT, MESSAGES, Server, Setup, ask, client, every_route, expect, says, until, with,
};

const HUNG: &str = "the engine has hung: a step took longer than --step-timeout";

pub fn long_thinker() -> Model {
    qwen(&format!("<think>{}</think>Yes", "on and ".repeat(30)))
}

pub fn streamed(request: Value) -> Value {
    with(request, json!({"stream": true}))
}

/// Sends a request on a socket that the test can close.
pub fn connect(server: &Server, path: &str, request: &Value) -> TcpStream {
    let (mut socket, body) = (TcpStream::connect(server.address).unwrap(), request.to_string());
    let head = format!("POST {path} HTTP/1.1\r\nhost: test\r\ncontent-length: {}", body.len());
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    socket
}

/// With one blocking thread, [`hang_up`] cannot overtake the preparation of its request.
fn in_order(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().max_blocking_threads(1).build().unwrap().block_on(test);
}

/// Returns once the server has closed its end too.
async fn hang_up(mut socket: TcpStream) {
    socket.shutdown(Shutdown::Write).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    tokio::task::spawn_blocking(move || socket.read_to_end(&mut Vec::new()))
        .await
        .unwrap()
        .unwrap();
}

#[test]
fn a_client_that_hangs_up_frees_its_pages_within_two_steps() {
    in_order(async {
        let in_prefill = (CHAT, json!({"messages": [says("user", &"long ".repeat(600))]}));
        let several = (CHAT, ask(json!({"n": 3})));
        let plain = Setup { engine: |engine| engine.speculation = false, ..Setup::default() };
        for setup in [plain, Setup::default()] {
            let server = setup.start(&long_thinker()).await;
            for (path, request) in
                every_route().into_iter().chain([in_prefill.clone(), several.clone()])
            {
                for request in [streamed(request.clone()), request] {
                    let steps = || server.device.steps.load(SeqCst);
                    let paused = steps() + 3;
                    server.allow(3);
                    let socket = connect(&server, path, &request);
                    until(|| steps() == paused && server.stats().pages_in_use.get() > 0).await;
                    hang_up(socket).await;
                    server.allow(2);
                    until(|| server.stats().open.get() + server.stats().pages_in_use.get() == 0)
                        .await;
                }
            }
        }
    });
}

#[test]
fn a_full_queue_refuses_at_once_and_a_queued_client_may_leave() {
    in_order(async {
        let setup = Setup {
            limits: |it| it.sequences = 1,
            engine: |it| it.max_queued = 1,
            ..Setup::default()
        };
        let server = setup.start(&long_thinker()).await;
        for request in [streamed(ask(json!({}))), ask(json!({}))] {
            server.allow(0);
            let prompts = server.stats().prompt_tokens.get();
            let running = server.send(CHAT, &streamed(ask(json!({})))).await;
            let queued = connect(&server, CHAT, &request);
            until(|| server.stats().open.get() == 2).await;
            for (path, request) in every_route() {
                let response = server.send(path, &streamed(request)).await;
                assert_eq!(response.headers()["retry-after"], "1");
                assert_eq!(expect(429, response).await["error"]["type"], "rate_limit_error");
            }
            hang_up(queued).await;
            server.allow(3);
            until(|| server.stats().open.get() == 1).await;
            server.allow(u64::MAX);
            assert!(running.text().await.unwrap().contains("\"finish_reason\":\"stop\""));
            assert_eq!(server.stats().prompt_tokens.get() - prompts, 21, "the other never ran");
        }
    });
}

#[tokio::test]
async fn a_stop_string_cancels_its_choice_while_the_others_go_on() {
    let server = Server::start(&qwen(&format!("ab!{}", "c".repeat(3000)))).await;
    server.allow(10);
    let request =
        json!({"prompt": ["=>", "=>ab!"], "stop": "!", "max_tokens": 3000, "stream": true});
    let mut response = server.send("/v1/completions", &request).await;
    while !str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap().contains("\"stop\"") {
    }
    server.allow(2);
    until(|| server.stats().open.get() == 1).await;
}

#[tokio::test]
async fn an_idle_stream_gets_comments_and_tokens_are_not_held_back() {
    let setup =
        Setup { server: |it| it.keep_alive = Duration::from_millis(10), ..Setup::default() };
    let server = setup.start(&long_thinker()).await;
    server.allow(0);
    let mut response = server.send(CHAT, &streamed(ask(json!({})))).await;
    assert!(response.chunk().await.unwrap().unwrap().starts_with(b":"));
    server.allow(2);
    while !str::from_utf8(&response.chunk().await.unwrap().unwrap())
        .unwrap()
        .contains("\"reasoning\":\"o\"")
    {}
}

/// Each route's stream must end in one error and claim no finish.
async fn assert_failures(streams: Vec<(&str, reqwest::Response)>, cause: &str) {
    for (path, response) in streams {
        let text = response.text().await.unwrap();
        let mut events = fold::events(&text);
        if path != MESSAGES {
            assert_eq!(events.pop().unwrap().data, "[DONE]");
        }
        assert_eq!(events.pop().unwrap().data["error"]["message"], cause);
        for claim in ["\"finish_reason\":\"", "response.completed", "message_stop"] {
            assert!(!text.contains(claim), "{text}");
        }
    }
}

async fn open_streams(server: &Server) -> Vec<(&'static str, reqwest::Response)> {
    server.allow(0);
    let open = async |(path, request)| (path, server.send(path, &streamed(request)).await);
    let streams = join_all(every_route().map(open)).await;
    server.allow(4);
    until(|| server.stats().steps.get() >= 4).await;
    streams
}

#[tokio::test]
async fn a_lost_device_fails_open_requests_and_health() {
    let server = Server::start(&long_thinker()).await;
    let streams = open_streams(&server).await;
    let lose = async {
        until(|| server.stats().open.get() == 5).await;
        server.device.is_lost.store(true, SeqCst);
        server.allow(u64::MAX);
    };
    let request = ask(json!({}));
    expect(503, tokio::join!(server.send(CHAT, &request), lose).0).await;
    assert_failures(streams, "the engine has stopped").await;
    expect(503, server.get("/health").send().await.unwrap()).await;
    expect(503, server.send(CHAT, &request).await).await;
}

#[tokio::test]
async fn a_device_that_hangs_fails_open_requests_and_then_the_server() {
    let setup = Setup { server: |it| it.step_timeout = Duration::from_secs(1), ..Setup::default() };
    let mut server = setup.start(&long_thinker()).await;
    tokio::time::sleep(Duration::from_millis(1300)).await;
    expect(200, server.get("/health").send().await.unwrap()).await;

    assert_failures(open_streams(&server).await, HUNG).await;
    expect(503, server.get("/health").send().await.unwrap()).await;
    server.shutdown.take();
    assert_eq!((&mut server.task).await.unwrap().unwrap_err().to_string(), HUNG);
}

/// Its first mask is slow enough to move it off the engine's thread, and later ones take 2 s.
struct SlowGrammar(Duration);

impl Constraint for SlowGrammar {
    fn mask(&mut self) -> Result<Vec<u32>> {
        std::thread::sleep(std::mem::replace(&mut self.0, Duration::from_secs(2)));
        Ok(vec![1])
    }
    fn advance(&mut self, _: Token) -> Result<()> {
        Ok(())
    }
    fn rollback(&mut self, _: usize) -> Result<()> {
        Ok(())
    }
    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(Self(self.0))
    }
}

#[tokio::test]
async fn waiting_for_a_slow_grammar_is_no_hang() {
    let setup = Setup { server: |it| it.step_timeout = Duration::from_secs(1), ..Setup::default() };
    let server = setup.start(&long_thinker()).await;
    let constraint = Some(SlowGrammar(Duration::from_millis(150)).fork());
    let _events = server.engine.submit(Request { constraint, ..Request::new(vec![0]) }).unwrap();
    until(|| server.stats().generated_tokens.get() >= 2).await;
    expect(200, server.get("/health").send().await.unwrap()).await;
}

#[tokio::test]
async fn a_drain_does_not_wait_for_a_device_that_hangs() {
    let setup = Setup { server: |it| it.step_timeout = Duration::from_secs(1), ..Setup::default() };
    let mut server = setup.start(&long_thinker()).await;
    let streams = open_streams(&server).await;
    server.shutdown.take();
    assert_failures(streams, HUNG).await;
    assert_eq!((&mut server.task).await.unwrap().unwrap_err().to_string(), HUNG);
}

#[tokio::test]
async fn a_drain_refuses_new_requests_and_finishes_open_ones() {
    let mut server = Server::start(&long_thinker()).await;
    let streams = open_streams(&server).await;
    server.shutdown.take();
    expect(503, server.get("/health").send().await.unwrap()).await;
    expect(503, server.send(CHAT, &ask(json!({}))).await).await;
    assert!(!server.task.is_finished());
    server.allow(u64::MAX);
    for (_, response) in streams {
        let text = response.text().await.unwrap();
        assert!(text.contains("\"cause\":\"model\"") && !text.contains("shutting down"));
    }
    (&mut server.task).await.unwrap().unwrap();
    assert!(TcpStream::connect(server.address).is_err());
}

#[tokio::test]
async fn a_drain_that_runs_out_of_time_fails_what_is_open() {
    let setup = Setup { server: |it| it.drain = Duration::from_millis(10), ..Setup::default() };
    let mut server = setup.start(&long_thinker()).await;
    let streams = open_streams(&server).await;
    server.shutdown.take();
    assert_failures(streams, "the server is shutting down").await;
    (&mut server.task).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_loading_server_is_unavailable_and_a_failed_load_ends_it() {
    for loads in [true, false] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let health = format!("http://{}/health", listener.local_addr().unwrap());
        let (loaded, loading) = oneshot::channel();
        let task =
            tokio::spawn(serve(listener, Http::default(), async { loading.await? }, pending()));
        expect(503, client().get(&health).send().await.unwrap()).await;
        if loads {
            drop(loaded.send(Ok(Setup::default().config(&qwen(""), Default::default()))));
            expect(200, client().get(&health).send().await.unwrap()).await;
        } else {
            drop(loaded.send(Err(anyhow!("no such model"))));
            assert_eq!(task.await.unwrap().unwrap_err().to_string(), "no such model");
        }
    }
}
