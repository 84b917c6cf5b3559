//! The rules that calibration tests.

use clap::Args;
use terminator_exit::{Rule, Signal, Trial};

/// Close together near 1, where a good probe's scores crowd and a small step saves much.
const LEVELS: [f32; 24] = [
    0.999, 0.998, 0.995, 0.993, 0.99, 0.987, 0.985, 0.983, 0.98, 0.975, 0.97, 0.96, 0.95, 0.93,
    0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2,
];

/// Every distinct cut costs a whole answer, so on a slow device shorter lists save hours.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Calibration")]
pub struct Grid {
    /// The signals to prove [default: all that the model can give]
    #[arg(long, value_name = "probe,trial,both", value_delimiter = ',')]
    pub exit_signal: Vec<Signal>,

    /// The probe's thresholds to test [default: 24, from 0.999 to 0.2]
    #[arg(long = "exit-thresholds", value_name = "LEVEL,...")]
    #[arg(value_delimiter = ',', value_parser = threshold)]
    pub thresholds: Vec<f32>,

    /// A trial's confidences to test, alone and after the probe [default: the same 24]
    #[arg(long = "exit-confidences", value_name = "LEVEL,...")]
    #[arg(value_delimiter = ',', value_parser = confidence)]
    pub confidences: Vec<f32>,

    /// The probe's threshold where a trial confirms it
    #[arg(long, default_value = "0.5", value_name = "LEVEL", value_parser = threshold)]
    pub gate: f32,
}

impl Grid {
    /// For each signal, its rules from the most cautious down.
    pub(super) fn ladders(&self, has_probe: bool, window: usize) -> Vec<Vec<Rule>> {
        let ladder = |signal: Signal| {
            let given = if signal.runs_trials() { &self.confidences } else { &self.thresholds };
            let mut levels = if given.is_empty() { LEVELS.into() } else { given.clone() };
            levels.sort_by(|a, b| b.total_cmp(a));
            levels.dedup();
            let usual = Rule { signal, window, ..Rule::default() };
            let rule = |level| match signal {
                Signal::Probe => Rule { threshold: level, ..usual },
                Signal::Trial => Rule { confidence: level, ..usual },
                Signal::Both => Rule { threshold: self.gate, confidence: level, ..usual },
            };
            levels.into_iter().map(rule).collect()
        };
        let is_wanted = |signal: &Signal| match self.exit_signal.is_empty() {
            true => has_probe || !signal.needs_probe(),
            false => self.exit_signal.contains(signal),
        };
        Signal::ALL.into_iter().filter(is_wanted).map(ladder).collect()
    }
}

fn threshold(text: &str) -> Result<f32, String> {
    level(text, 0.0)
}

fn confidence(text: &str) -> Result<f32, String> {
    level(text, Trial::LEAST_RECORDED)
}

fn level(text: &str, least: f32) -> Result<f32, String> {
    let level = text.trim().parse().ok().filter(|level| (least..=1.0).contains(level));
    level.ok_or_else(|| format!("it must be a number from {least} to 1"))
}
