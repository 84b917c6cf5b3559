//! What calibration and evaluation share: a model, perhaps with a probe, and how problems are put to it.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};
use terminator_exit::Rule;
use terminator_lab::{Problem, Reasoner, RunOptions, Shard};
use terminator_text::Prompt;

use crate::records::Records;

pub struct Study<'a> {
    pub reasoner: &'a Reasoner,
    /// Follows each problem in the user's message.
    pub instruction: Option<&'a str>,
    pub seed: u64,
    /// For thought and answer together. `None` is what the context leaves.
    pub max_tokens: Option<usize>,
    /// The exit rule's.
    pub window: usize,
    /// An object of all else that results depend on: a run resumes only under the same.
    /// A report takes its names from the keys `model`, `probe` and `probe_hash`.
    pub settings: Value,
}

impl Study<'_> {
    pub(crate) fn prompt(&self, problem: &Problem, thinking: bool) -> Result<Prompt> {
        (self.reasoner.prompt(&problem.message(self.instruction), thinking))
            .with_context(|| format!("cannot ask problem {}", problem.sample_idx + 1))
    }

    pub(crate) fn options(&self, problem: &Problem, sample: usize) -> RunOptions {
        let seed = problem.seed(self.seed, sample);
        RunOptions { seed, max_tokens: self.max_tokens, ..RunOptions::default() }
    }

    /// For a run that all of `rules` can be replayed over.
    pub(crate) fn recording(&self, problem: &Problem, sample: usize, rules: &[Rule]) -> RunOptions {
        RunOptions {
            scores: rules.iter().any(|rule| rule.signal.needs_probe()),
            trials: rules.iter().any(|rule| rule.signal.runs_trials()),
            ..self.options(problem, sample)
        }
    }

    /// Opens the records of the stage `name`, whose own settings are `stage`.
    pub(crate) fn records<R: Serialize>(
        &self,
        folder: &Path,
        name: &str,
        shard: Shard,
        problems: &[Problem],
        stage: Value,
    ) -> Result<Records<R>> {
        let mut settings = self.description();
        settings["problems"] = Problem::fingerprint(problems).into();
        settings[name] = stage;
        Records::open(folder, name, shard, &settings)
    }

    /// Everything that results depend on, but for the problems.
    pub fn description(&self) -> Value {
        let mut settings = self.settings.clone();
        settings["instruction"] = json!(self.instruction);
        settings["seed"] = json!(self.seed);
        settings["max_tokens"] = json!(self.max_tokens);
        settings["exit_window"] = json!(self.window);
        settings
    }
}
