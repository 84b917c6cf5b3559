//! When a thought may end: the policy that the engine runs and that evaluation replays.
//!
//! A [`Rule`] is the settings, and a [`Policy`] is one thought under them. It reads the probe's scores
//! through a [`Window`], and asks for a [`Trial`] at some of the thought's [`Points`].

mod points;
mod policy;
mod rule;
mod trial;
mod window;

pub use points::Points;
pub use policy::{Policy, Replayed};
pub use rule::{Gate, Levels, MESSAGE, Rule, Signal};
pub use trial::{CUE, Trial, TrialReader};
pub use window::Window;
