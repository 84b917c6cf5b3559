//! Qwen2, and so QwQ and R1-Distill-Qwen: q, k and v have a bias, whatever the config says.

use terminator_ops::AttentionSpec;

use super::Family;
use super::llama::LLAMA;

const ATTENTION: AttentionSpec = AttentionSpec { qkv_bias: true, ..AttentionSpec::PLAIN };

pub const QWEN2: Family = Family {
    model_type: "qwen2",
    window_has_switch: true,
    layers: |decoder| Ok(decoder.all_alike(ATTENTION)),
    ..LLAMA
};
