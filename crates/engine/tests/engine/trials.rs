//! What trials cost, and what they leave alone. `naive` holds where they run and pass.

use anyhow::Result;
use terminator_engine::scripted::{Script, Scripted};
use terminator_engine::*;
use terminator_exit::{Policy, Rule, Signal};
use terminator_step::Token;

use crate::toy::*;

/// Thinks for 400 tokens in paragraphs of 30. Asked, it answers `1 1` and doubts that it is done
/// until `sure_from` tokens in.
struct Thinker {
    sure_from: usize,
}

impl Script for Thinker {
    fn logits(&self, context: &[Token]) -> Result<Vec<(Token, f32)>> {
        let cue = context.iter().position(|&token| token == CUE[1]);
        let doubt = if context.len() > self.sure_from { -9.0 } else { -1.0 };
        Ok(match (cue.map(|cue| context.len() - cue), context.len()) {
            _ if context.contains(&CLOSE) => vec![(END, 0.0)],
            (Some(1 | 2), _) => vec![(1, 0.0)],
            (Some(3), _) => vec![(BRACE, 0.0)],
            (Some(_), _) => vec![(CLOSE, 0.0), (2, doubt)],
            (None, 401) => vec![(CLOSE, 0.0)],
            (None, length) => vec![(if length % 30 == 0 { BREAK } else { 0 }, 0.0)],
        })
    }
}

fn engine(sure_from: usize, pages: usize) -> Engine {
    let mut executor = Scripted::new(VOCABULARY, Thinker { sure_from });
    (executor.limits.pages, executor.limits.has_probe) = (pages, false);
    Engine::start(Box::new(executor), Config { speculation: false, ..Config::default() })
}

fn trying(mode: ExitMode) -> Request {
    let rule = Rule { signal: Signal::Trial, ..Rule::default() };
    let thinking = Thinking { start: Phase::Inside, mode, rule, ..thinking() };
    Request { thinking: Some(thinking), ..request(&[0], 500) }
}

#[test]
fn a_trial_that_repeats_the_one_before_takes_one_step_and_no_token_of_the_reply() {
    let engine = engine(usize::MAX, 100);
    let reply = Reply::of(&engine, trying(ExitMode::On));
    let stats = engine.stats();
    assert_eq!(reply.exit, Some(ExitReport::plain(ExitCause::Model, 400)));
    assert_eq!((stats.generated_tokens.get(), stats.trials.get()), (402, 6));
    assert_eq!((stats.steps.get(), stats.trial_tokens.get()), (402 + 4 + 5, 6 * 5));
}

#[test]
fn a_trial_that_passes_becomes_the_end_of_the_thought() {
    let reply = Reply::of(&engine(100, 100), trying(ExitMode::On));
    let cut = ExitReport { trial_position: Some(150), ..ExitReport::plain(ExitCause::Trial, 150) };
    assert_eq!((reply.exit, reply.count(Kind::Forced)), (Some(cut), 5));
    assert_eq!(reply.ids()[149..], [BREAK, CUE[0], CUE[1], 1, 1, BRACE, CLOSE, END]);
}

#[test]
fn a_record_has_every_point_however_short_pages_are_and_replays_to_the_same_exit() {
    for pages in 28..40 {
        let (engine, mut request) = (engine(100, pages), Request { n: 3, ..trying(ExitMode::Off) });
        let thinking = request.thinking.as_mut().unwrap();
        let rule = thinking.rule;
        thinking.return_trials = true;
        for reply in engine.submit(request).unwrap().into_iter().map(Reply::read) {
            assert_eq!((reply.trials.len(), reply.count(Kind::Thought)), (13, 400));
            assert_eq!(Policy::replay(rule, &[], &reply.trials).exit, Some(150));
        }
        assert!(engine.stats().preemptions.get() > 0);
    }
}

#[test]
fn a_signal_that_needs_the_probe_is_refused_without_one() {
    let mut request = trying(ExitMode::Observe);
    request.thinking.as_mut().unwrap().rule.signal = Signal::Both;
    let refusal = engine(0, 100).submit(request).unwrap_err();
    assert_eq!(refusal.to_string(), "early_exit: this server has no probe");
}
