//! The card of a probe that `train` made: what it is for, what it learnt from, and how well.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Files;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub version: u32,
    /// A hub id or a path.
    pub base_model: String,
    pub hidden_size: usize,
    /// The decoder layer whose output the probe reads.
    pub input_layer: usize,
    /// What opens and what closes a thought; `None` if the model's tokenizer has no such pair.
    pub markers: Option<[String; 2]>,
    pub data: Data,
    /// The settings of the training run, for the record.
    pub recipe: Value,
    pub validation: Option<Validation>,
    /// The default of `--exit-threshold`. Calibration sets it.
    pub threshold: Option<f32>,
    /// The evidence for `threshold`, for the record.
    pub calibration: Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Data {
    pub train: Counts,
    pub validation: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub traces: u64,
    /// Thinking tokens labelled 0.
    pub tokens_before: u64,
    /// Thinking tokens labelled 1.
    pub tokens_after: u64,
}

/// Over the labelled tokens of the validation traces. A score above 0.5 predicts 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub loss: f64,
    pub accuracy: f64,
    pub macro_f1: f64,
}

impl Card {
    pub const VERSION: u32 = 1;
    pub const FILE_NAME: &str = "probe.json";
    /// The probe's tensors, beside the card.
    pub const WEIGHTS: &str = "probe.safetensors";

    /// `None` if `files` have no card.
    pub fn find(files: &Files) -> Result<Option<Self>> {
        let Some(blob) = files.find(Self::FILE_NAME)? else { return Ok(None) };
        let version = &blob.json::<Value>()?["version"];
        ensure!(
            *version == Self::VERSION,
            "{blob} has version {version}, and this release reads version {}",
            Self::VERSION
        );
        let card: Self = blob.json()?;
        ensure!(
            card.threshold.is_none_or(|threshold| (0.0..=1.0).contains(&threshold)),
            "the threshold in {blob} must be from 0 to 1"
        );
        Ok(Some(card))
    }

    /// The contents of [`Self::FILE_NAME`].
    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}
