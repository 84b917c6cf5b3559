//! Parsers for the kinds of value that several commands' flags take.

use clap::builder::RangedU64ValueParser;
use serde_json::{Map, Value};

/// A count from 1.
pub fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

pub fn probability(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|value| (0.0..=1.0).contains(value)).ok_or("it must be from 0 to 1")
}

pub fn json_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}
