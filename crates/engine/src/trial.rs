//! A trial while it runs: tokens at the end of a sequence that are not yet part of it.

use terminator_exit::TrialReader;
use terminator_step::{Draw, STASH_ROWS, Sample, Token};

pub struct OpenTrial {
    /// The length of the sequence before the cue.
    pub start: usize,
    /// What the model drew to follow the point. It is kept unless the trial ends the thought.
    pub held: Sample,
    pub reader: TrialReader,
    /// Whether the policy asked for it. If not, it runs only for the record.
    pub counts: bool,
}

impl OpenTrial {
    /// Greedy, on the model's own probabilities: no penalty, bias or grammar applies.
    pub fn draw() -> Draw {
        Draw { logprobs: Some(0), ..Draw::default() }
    }

    /// Up to `most` tokens with which the `previous` trial went on from here. Its last needs no row.
    pub fn draft(&self, previous: &[Token], most: usize) -> Vec<Token> {
        let rest = previous.strip_prefix(&self.reader.trial.token_ids[..]).unwrap_or_default();
        rest[..rest.len().saturating_sub(1).min(most).min(STASH_ROWS - 1)].into()
    }
}
