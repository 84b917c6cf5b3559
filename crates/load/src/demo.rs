//! The demo model and its probe, built into the binary.

use terminator_model::Files;

pub const NAME: &str = "terminator-demo";

macro_rules! embedded {
    ($($name:literal),*) => { &[$(($name, include_bytes!(concat!("../../../demo/", $name)))),*] };
}

pub const FILES: Files = Files::Embedded {
    name: NAME,
    files: embedded![
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "probe.json",
        "probe.safetensors",
        "tokenizer.json",
        "tokenizer_config.json"
    ],
};
