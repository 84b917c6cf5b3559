//! One thought under a rule: when to try an answer, and when the thought may end.

use crate::{Rule, Signal, Trial, Window};

/// A thought earns one trial for this many tokens, which bounds what trials that never pass cost.
const TOKENS_PER_TRIAL: usize = 72;
/// The probe keeps trials from the start of a thought, so fewer of them are enough.
const TOKENS_PER_GATED_TRIAL: usize = 3 * TOKENS_PER_TRIAL;

/// A position here is a count of thinking tokens.
pub struct Policy {
    rule: Rule,
    window: Window,
    /// How many scores have voted.
    voted: usize,
    first_firing: Option<usize>,
    last_firing: usize,
    last_point: usize,
    trials: usize,
    first_pass: Option<usize>,
}

/// What a rule would have done with a thought that ran to its own end.
#[derive(Debug, Default, PartialEq)]
pub struct Replayed<'a> {
    /// Where it ends the thought.
    pub exit: Option<usize>,
    /// The trials that it runs. If it has an exit, the last is the one that passed.
    pub trials: Vec<&'a Trial>,
}

impl Policy {
    pub fn new(rule: Rule) -> Self {
        Self {
            rule,
            window: Window::new(rule.window, rule.threshold),
            voted: 0,
            first_firing: None,
            last_firing: 0,
            last_point: 0,
            trials: 0,
            first_pass: None,
        }
    }

    /// `scores` has one for each thinking token, and `trials` one for each point.
    pub fn replay<'a>(rule: Rule, scores: &[f32], trials: &'a [Trial]) -> Replayed<'a> {
        let (mut policy, mut tried) = (Self::new(rule), Vec::new());
        let vote_until = |policy: &mut Self, end: usize| {
            let unread = scores.iter().take(end).skip(policy.voted);
            unread.for_each(|&score| policy.vote(score));
        };
        for trial in trials {
            vote_until(&mut policy, trial.position);
            if policy.tries_at(trial.position) {
                policy.judge(trial);
                tried.push(trial);
            }
        }
        vote_until(&mut policy, scores.len());
        Replayed { exit: policy.exit(), trials: tried }
    }

    /// Where the rule first let the thought end.
    pub fn exit(&self) -> Option<usize> {
        if self.rule.signal.runs_trials() { self.first_pass } else { self.first_firing }
    }

    /// Where the window first fired.
    pub fn probe_position(&self) -> Option<usize> {
        self.first_firing
    }

    /// Where a trial first passed.
    pub fn trial_position(&self) -> Option<usize> {
        self.first_pass
    }

    /// Whether further scores can still matter.
    pub fn watches_probe(&self) -> bool {
        self.rule.signal.needs_probe() && self.exit().is_none()
    }

    /// Whether the next `count` scores could change what it does. Until they could, they can wait.
    pub fn depends_on(&self, count: usize) -> bool {
        self.watches_probe() && !self.is_armed() && self.window.could_fire_on(count)
    }

    /// Takes in the score of the next thinking token.
    pub fn vote(&mut self, score: f32) {
        self.voted += 1;
        if self.window.push(score) && self.watches_probe() {
            self.first_firing.get_or_insert(self.voted);
            self.last_firing = self.voted;
        }
    }

    /// Whether to run a trial at the point that the thought has reached.
    pub fn tries_at(&mut self, position: usize) -> bool {
        let is_due = match self.rule.signal {
            Signal::Probe => false,
            Signal::Trial => position >= self.trials * TOKENS_PER_TRIAL,
            Signal::Both => position >= self.trials * TOKENS_PER_GATED_TRIAL && self.is_armed(),
        };
        let tries = is_due && self.first_pass.is_none();
        self.trials += usize::from(tries);
        self.last_point = position;
        tries
    }

    /// Takes in a trial that it asked for.
    pub fn judge(&mut self, trial: &Trial) {
        if trial.confidence() > self.rule.confidence {
            self.first_pass = Some(trial.position);
        }
    }

    /// Whether the window has fired since the last point.
    fn is_armed(&self) -> bool {
        self.last_firing > self.last_point
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A point every 30 tokens, whose trials are sure from `settled` on. Returns the exit and the
    /// positions tried.
    fn replay(signal: Signal, scores: &[f32], settled: usize) -> (Option<usize>, Vec<usize>) {
        let trial = |position| Trial { position, closed: position >= settled, ..Trial::default() };
        let trials: Vec<_> = (30..=scores.len()).step_by(30).map(trial).collect();
        let replayed = Policy::replay(Rule { signal, ..Rule::default() }, scores, &trials);
        (replayed.exit, replayed.trials.iter().map(|trial| trial.position).collect())
    }

    #[test]
    fn each_signal_tries_and_ends_where_it_should() {
        // The window fires from token 46 to 54, and from 306 on.
        let scores = [&[0.0; 40][..], &[0.9; 10], &[0.0; 250], &[0.9; 200]].concat();
        assert_eq!(replay(Signal::Probe, &scores, 200), (Some(46), vec![]));
        assert_eq!(replay(Signal::Trial, &scores, 200), (Some(240), vec![30, 90, 150, 240]));
        assert_eq!(replay(Signal::Both, &scores, 200), (Some(330), vec![60, 330]));
        assert_eq!(replay(Signal::Both, &[0.0; 500], 0), (None, vec![]));
    }

    #[test]
    fn trials_that_never_pass_keep_to_their_pace() {
        let tried = |signal| replay(signal, &[0.9; 7200], usize::MAX).1.len();
        assert_eq!([Signal::Trial, Signal::Both].map(tried), [101, 34]);
    }
}
