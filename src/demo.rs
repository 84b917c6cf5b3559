//! What a user is told about the demo model.

pub use terminator_load::demo::NAME;
use terminator_server::Welcome;

pub const QUESTION: &str = "What is 37 + 48 - 15 + 6?";
pub const INTRODUCTION: &str = "\
This is a demo: a tiny model that does small sums, then checks them far too often.
Ask it for sums and differences of 2 to 10 numbers below 100, or a product up to 12 x 12.
To serve a real model: terminator-llm serve smollm3-3b, or on a GPU acnagle/Terminator-Qwen3-8B";
pub const WELCOME: Welcome = Welcome {
    note: INTRODUCTION,
    examples: &[QUESTION, "12 * 12 - 44", "Compute 91 - 17 + 58 - 23 + 40 - 9.", "What is 7 x 8?"],
};
