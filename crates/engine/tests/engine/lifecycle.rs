//! Refusals, hang-ups and faults.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use terminator_engine::scripted::{Script, Scripted};
use terminator_engine::*;
use terminator_step::Token;

use crate::toy::*;

pub fn wait_until(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// One seat and two places in the queue. Each token takes a permit; dropping the sender opens the gate.
fn gated() -> (Engine, Sender<()>) {
    let (permits, gate) = channel();
    let mut executor = Scripted::new(VOCABULARY, move |_: &[Token]| gate.recv().map_or(1, |()| 1));
    executor.limits.sequences = 1;
    let config = Config { max_queued: 2, speculation: false, ..Config::default() };
    (Engine::start(Box::new(executor), config), permits)
}

/// Misbehaves in the way that its prompt names, once it has written a few tokens.
struct Faulty;

impl Script for Faulty {
    fn logits(&self, context: &[Token]) -> Result<Vec<(Token, f32)>> {
        match (context[0], context.len() > 5) {
            (1, true) => Ok(vec![(0, f32::NAN)]),
            (2, true) => bail!("the device is gone"),
            (3, true) => panic!("a kernel has a bug"),
            _ => Ok(vec![(0, 0.0)]),
        }
    }
}

#[test]
fn a_full_queue_refuses_all_of_a_request_and_a_hang_up_makes_room() {
    let (engine, permits) = gated();
    let choices = |n| engine.submit(Request { n, ..request(&[0], 1000) });
    assert!(matches!(choices(4), Err(Refusal::Invalid { field: "n", .. })), "no retry could help");
    let mut first = choices(2).unwrap();
    assert_eq!(choices(2).err(), Some(Refusal::QueueFull));
    let _last = choices(1).unwrap();
    assert_eq!(choices(1).err(), Some(Refusal::QueueFull));

    first.pop();
    (0..2).for_each(|_| permits.send(()).unwrap());
    wait_until(|| engine.stats().open.get() == 2);
    assert!(choices(1).is_ok());
}

#[test]
fn a_hang_up_while_decoding_frees_the_pages_within_a_step() {
    let (engine, permits) = gated();
    let (streams, stats) = (engine.submit(request(&[0; 100], 1000)).unwrap(), engine.stats());
    (0..3).for_each(|_| permits.send(()).unwrap());
    wait_until(|| stats.generated_tokens.get() == 3);
    assert_eq!(stats.pages_in_use.get(), 7);
    drop((streams, permits));
    wait_until(|| stats.open.get() == 0);
    assert_eq!((stats.pages_in_use.get(), stats.generated_tokens.get()), (0, 3));
}

#[test]
fn a_long_prompt_takes_turns_with_decoding_and_stops_at_a_hang_up() {
    let (permits, gate) = channel();
    let executor = Scripted::new(VOCABULARY, move |_: &[Token]| gate.recv().map_or(1, |()| 1));
    let engine =
        Engine::start(Box::new(executor), Config { speculation: false, ..Config::default() });
    let (_decoding, stats) = (engine.submit(request(&[0], 1000)).unwrap(), engine.stats());
    let long = engine.submit(request(&[2; 4000], 1)).unwrap();
    (0..4).for_each(|_| permits.send(()).unwrap());
    wait_until(|| stats.generated_tokens.get() == 4);
    assert_eq!((stats.steps.get(), stats.running.get()), (4, 2));
    drop(long);
    permits.send(()).unwrap();
    wait_until(|| stats.open.get() == 1);
    assert_eq!(stats.pages_in_use.get(), 1);
}

#[test]
fn a_reader_that_never_reads_delays_nobody() {
    let (engine, _) = gated();
    let _stalled = engine.submit(request(&[0], 1000)).unwrap();
    assert_eq!(Reply::of(&engine, request(&[0], 5)).tokens.len(), 5);
}

#[test]
fn a_bad_row_or_grammar_fails_only_its_own_choice() {
    #[derive(Clone)]
    struct Broken;
    impl Constraint for Broken {
        fn mask(&mut self) -> Result<Vec<u32>> {
            bail!("too complex")
        }
        fn advance(&mut self, _: Token) -> Result<()> {
            Ok(())
        }
        fn rollback(&mut self, _: usize) -> Result<()> {
            Ok(())
        }
        fn fork(&self) -> Box<dyn Constraint> {
            Box::new(Self)
        }
    }
    let engine = start(Faulty);
    let broken = Request { constraint: Some(Box::new(Broken)), ..request(&[0], 50) };
    let streams = [request(&[0], 500), request(&[1], 50), broken].map(|it| engine.submit(it));
    let ends = streams.map(|streams| Reply::read(streams.unwrap().remove(0)).end.unwrap());
    let too_complex = Failure::Constraint("too complex".into());
    assert_eq!(ends, [Ok(FinishReason::Length), Err(Failure::NothingToSample), Err(too_complex)]);
    assert!(engine.is_alive());
}

/// Its first mask is slow. Each later one says that it has begun and then waits for a permit.
#[derive(Clone)]
struct Slow {
    grammar: NoStutter,
    begun: Sender<()>,
    gate: Arc<Mutex<Receiver<()>>>,
}

impl Constraint for Slow {
    fn mask(&mut self) -> Result<Vec<u32>> {
        if self.grammar.words.is_empty() {
            std::thread::sleep(Duration::from_millis(200));
        } else {
            self.begun.send(())?;
            self.gate.lock().unwrap().recv_timeout(Duration::from_secs(30))?;
        }
        self.grammar.mask()
    }
    fn advance(&mut self, token: Token) -> Result<()> {
        self.grammar.advance(token)
    }
    fn rollback(&mut self, tokens: usize) -> Result<()> {
        self.grammar.rollback(tokens)
    }
    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}

#[test]
fn a_slow_grammar_holds_up_only_its_own_choice_and_gives_the_same_tokens() {
    let engine = start(Faulty);
    let bound = |grammar| Request { constraint: Some(grammar), ..request(&[0], 100) };
    let expected = Reply::of(&engine, bound(NoStutter::of(60).fork()));
    for hangs_up in [false, true] {
        let ((begun, beginnings), (permits, gate)) = (channel(), channel());
        let slow = Slow { grammar: NoStutter::of(60), begun, gate: Arc::new(gate.into()) };
        let events = engine.submit(bound(slow.fork())).unwrap().remove(0);
        beginnings.recv().unwrap();
        assert_eq!(Reply::of(&engine, request(&[0], 50)).tokens.len(), 50);
        if hangs_up {
            drop(events);
            wait_until(|| engine.stats().open.get() == 0);
        } else {
            (0..1000).for_each(|_| permits.send(()).unwrap());
            assert_eq!(Reply::read(events), expected);
        }
    }
}

#[test]
fn an_error_or_a_panic_in_the_executor_ends_every_stream_and_flips_health() {
    for fault in [2, 3] {
        let engine = start(Faulty);
        let streams = engine.submit(Request { n: 20, ..request(&[fault], 50) }).unwrap();
        for events in streams {
            assert_eq!(Reply::read(events).end, Some(Err(Failure::EngineStopped)));
            assert!(!engine.is_alive());
        }
        assert_eq!(engine.submit(request(&[0], 1)).err(), Some(Refusal::Stopped));
    }
}

#[test]
fn requests_that_could_not_run_are_refused_by_field() {
    let mut executor = Scripted::new(VOCABULARY, Faulty);
    (executor.limits.pages, executor.limits.has_probe) = (2, false);
    let engine = Engine::start(Box::new(executor), Config::default());
    let refused = |spoil: fn(&mut Request)| {
        let mut request = request(&[0], 1);
        spoil(&mut request);
        engine.submit(request).unwrap_err().to_string()
    };
    assert!(refused(|it| it.prompt = vec![0; 32]).contains("maximum context length is 32 tokens"));
    assert!(refused(|it| it.prompt.clear()).starts_with("prompt:"));
    assert!(refused(|it| it.prompt = vec![18]).starts_with("prompt: token 18"));
    assert!(refused(|it| it.sampling.logit_bias = vec![(99, 1.0)]).starts_with("logit_bias:"));
    assert!(refused(|it| it.sampling.temperature = f32::NAN).starts_with("temperature:"));
    assert!(refused(|it| it.thinking = Some(thinking())).ends_with("no probe"));
    assert_eq!(Reply::of(&engine, request(&[0; 30], 1000)).tokens.len(), 2);
}
