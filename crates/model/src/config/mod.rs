//! `config.json`, read as transformers reads it.

mod rope;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use terminator_ops::Geometry;

use rope::RopeParameters;

/// Positions are f32 in RoPE, which counts exactly up to here.
const MAX_CONTEXT: usize = 1 << 24;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub geometry: Geometry,
    pub layers: usize,
    pub vocabulary: usize,
    /// The longest sequence that the model was made for.
    pub context: usize,
    /// Qwen3's per-head norms of q and k.
    pub head_norms: bool,
    /// The layers without RoPE.
    pub unrotated: Vec<usize>,
    /// Whether the embedding is also the output head. Stored weights have the last word.
    pub tied: bool,
}

#[derive(Deserialize)]
struct Fields {
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    vocab_size: usize,
    max_position_embeddings: usize,
    rms_norm_eps: f32,
    tie_word_embeddings: Option<bool>,
    rope_theta: Option<f64>,
    /// 1 means that the layer has RoPE.
    #[serde(default)]
    no_rope_layers: Vec<u8>,
    rope_scaling: Option<RopeParameters>,
    rope_parameters: Option<RopeParameters>,
}

impl Config {
    /// `overrides` replace the decoder's keys, as vLLM's `--hf-overrides` do.
    pub fn parse(json: &Value, overrides: &Map<String, Value>) -> Result<Self> {
        let is_wrapper = json["model_type"] == "mistral3";
        let decoder = if is_wrapper { &json["text_config"] } else { json };
        let mut decoder = decoder.as_object().context("it describes no text model")?.clone();
        decoder.extend(overrides.clone());
        let decoder = Value::Object(decoder);
        ensure!(
            json["quantization_config"].is_null(),
            "quantized checkpoints are not supported: take the bf16 one and pass --quantization"
        );
        let family = supported_family(&decoder)?;
        let fields: Fields = serde_path_to_error::deserialize(&decoder)?;

        let hidden = within("hidden_size", fields.hidden_size, 1 << 20)?;
        let heads = within("num_attention_heads", fields.num_attention_heads, 1 << 10)?;
        let kv_heads = fields.num_key_value_heads.unwrap_or(heads);
        ensure!(
            heads.is_multiple_of(kv_heads),
            "num_key_value_heads ({kv_heads}) must divide num_attention_heads ({heads})"
        );
        let usual = if matches!(family, "qwen3" | "ministral3") { 128 } else { hidden / heads };
        let head_dim = within("head_dim", fields.head_dim.unwrap_or(usual), 1 << 10)?;
        ensure!(head_dim.is_multiple_of(2), "head_dim ({head_dim}) must be even");
        ensure!(fields.rms_norm_eps >= 0.0, "rms_norm_eps must not be negative");

        // A `rope_scaling` added to a config of the newer form keeps that config's theta.
        let theta = fields.rope_parameters.as_ref().and_then(|rope| rope.rope_theta);
        let older_default = decoder.get("rope_theta").is_none().then_some(10_000.0);
        let theta = theta.or(fields.rope_theta).or(older_default).context("rope_theta is null")?;
        let parameters = fields.rope_scaling.or(fields.rope_parameters).unwrap_or_default();
        let positions = fields.max_position_embeddings.min(MAX_CONTEXT);
        let positions = within("max_position_embeddings", positions, MAX_CONTEXT)?;
        let (rope, context) = parameters.resolve(head_dim, theta, positions)?;
        ensure!(
            family != "ministral3" || rope.query_scale.is_some(),
            "rope_parameters of a ministral3 model must have llama_4_scaling_beta"
        );

        let intermediate = within("intermediate_size", fields.intermediate_size, 1 << 20)?;
        let norm_eps = fields.rms_norm_eps;
        let tied = fields.tie_word_embeddings.or(json["tie_word_embeddings"].as_bool());
        Ok(Self {
            geometry: Geometry { hidden, intermediate, heads, kv_heads, head_dim, norm_eps, rope },
            layers: within("num_hidden_layers", fields.num_hidden_layers, 1 << 10)?,
            vocabulary: within("vocab_size", fields.vocab_size, 1 << 24)?,
            context: context.min(MAX_CONTEXT),
            head_norms: family == "qwen3",
            unrotated: (0..)
                .zip(fields.no_rope_layers)
                .filter(|it| it.1 == 0)
                .map(|it| it.0)
                .collect(),
            tied: tied.unwrap_or(is_wrapper),
        })
    }
}

fn within(key: &str, value: usize, most: usize) -> Result<usize> {
    ensure!((1..=most).contains(&value), "{key} is {value}; it must be from 1 to {most}");
    Ok(value)
}

/// The `model_type`, unless the config asks for something that our decoder layer does not compute.
fn supported_family(decoder: &Value) -> Result<&str> {
    let family = decoder["model_type"].as_str().context("it has no model_type")?;
    ensure!(
        matches!(family, "qwen3" | "ministral3" | "llama" | "mistral" | "smollm3"),
        "model_type {family:?} is not supported: only dense qwen3, ministral3, llama and mistral are"
    );
    for key in ["attention_bias", "mlp_bias", "rope_interleaved"] {
        ensure!(decoder[key] != true, "{key} is not supported");
    }
    if let Some(activation) = decoder["hidden_act"].as_str().filter(|name| *name != "silu") {
        bail!("hidden_act {activation:?} is not supported: only silu is");
    }
    ensure!(
        decoder["partial_rotary_factor"].as_f64().is_none_or(|factor| factor == 1.0),
        "partial_rotary_factor is not supported"
    );
    let slides = match family {
        "qwen3" => decoder["use_sliding_window"] == true,
        _ => !decoder["sliding_window"].is_null(),
    };
    let mut layer_types = decoder["layer_types"].as_array().into_iter().flatten();
    ensure!(
        !slides && layer_types.all(|kind| kind == "full_attention"),
        "sliding-window attention is not supported"
    );
    Ok(family)
}
