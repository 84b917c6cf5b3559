//! When a thought may end: the policy that the engine runs and that evaluation replays.

mod rule;
mod window;

pub use rule::{Gate, Levels, Rule, Signal};
pub use window::Window;
