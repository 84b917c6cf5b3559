//! Trains a probe on labelled traces.
//!
//! The frozen model's states come from the backend that serves it. The [`Probe`] is the same decoder
//! layer on the portable operations, which candle differentiates. A [`Trainer`] takes one step or
//! validates, and a [`Run`] takes all the steps of a [`Recipe`], with checkpoints.
//!
//! A [`Head`] is a probe with no layer. It learns in seconds from the states that collecting kept.

mod adamw;
mod checkpoint;
mod chunks;
mod dataset;
mod head;
mod loss;
mod probe;
mod recipe;
mod run;
mod states;
mod trainer;

pub use dataset::Dataset;
pub use head::Head;
pub use probe::{Named, Probe};
pub use recipe::Recipe;
pub use run::Run;
pub use trainer::Trainer;
