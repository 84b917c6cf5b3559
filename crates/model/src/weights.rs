//! Named weights, stored or random, on their way to a backend.

use anyhow::{Context, Result, ensure};
use half::bf16;
use terminator_ops::{Backend, Layer, MatrixSource, Precision, Qkv, Values};
use terminator_step::mix;

use crate::tensor::{Tensor, Tensors};
use crate::{Config, Files, checkpoint};

pub const EMBEDDING: &str = "embed_tokens.weight";
pub const OUTPUT_HEAD: &str = "lm_head.weight";

pub struct Weights {
    origin: String,
    /// `None` stands for random matrices and norms of ones.
    tensors: Option<Tensors>,
}

impl Weights {
    /// A decoder's safetensors. It downloads them if need be, and reads only their headers.
    pub fn open(files: &Files) -> Result<Self> {
        Ok(Self::stored(files.to_string(), checkpoint::read(files)?))
    }

    /// Seeded weights of any shape, made on the device. They time a model honestly; its text is noise.
    pub fn random() -> Self {
        Self { origin: "random weights".into(), tensors: None }
    }

    pub(crate) fn stored(origin: String, tensors: Tensors) -> Self {
        Self { origin, tensors: Some(tensors) }
    }

    /// `config`, with `tied` as these weights have it. Small Qwen3 checkpoints store their tied
    /// table twice, and Ministral's wrapper claims a tie even where the weights have a head of their own.
    pub fn settle(&self, config: &Config) -> Result<Config> {
        let stored = |name| self.tensors.as_ref()?.get(name);
        let tied = match (stored(EMBEDDING), stored(OUTPUT_HEAD)) {
            (Some(embedding), Some(head)) => config.tied && embedding.equals(head)?,
            _ => config.tied,
        };
        Ok(Config { tied, ..config.clone() })
    }

    /// `None` for random weights.
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Option<&Tensor>> {
        let (origin, Some(tensors)) = (&self.origin, &self.tensors) else { return Ok(None) };
        let tensor = tensors.get(name).with_context(|| format!("{origin} has no tensor {name}"))?;
        ensure!(
            tensor.shape == shape,
            "{name} in {origin} has shape {:?}, but the model's config needs {shape:?}",
            tensor.shape
        );
        Ok(Some(tensor))
    }

    /// A small tensor on the host. Random weights have `filler` throughout.
    pub(crate) fn values(&self, name: &str, shape: &[usize], filler: f32) -> Result<Vec<f32>> {
        let count = shape.iter().product();
        self.tensor(name, shape)?
            .map_or_else(|| Ok(vec![filler; count]), |tensor| tensor.read_f32(0, count))
    }

    pub(crate) fn norm<B: Backend>(
        &self,
        backend: &B,
        name: &str,
        width: usize,
    ) -> Result<B::Norm> {
        backend.norm(&self.values(name, &[width], 1.0)?)
    }

    /// One matrix of the rows of all `parts`, each a name and a number of rows.
    pub(crate) fn matrix<B: Backend>(
        &self,
        backend: &B,
        parts: &[(&str, usize)],
        columns: usize,
        precision: Precision,
    ) -> Result<B::Matrix> {
        let tensors = parts.iter().map(|&(name, rows)| self.tensor(name, &[rows, columns]));
        let tensors: Option<Vec<&Tensor>> = tensors.collect::<Result<_>>()?;
        let values = match &tensors {
            Some(tensors) => Values::Stored(&|row, out| read_joined(tensors, row * columns, out)),
            None => {
                let seed = parts[0].0.bytes().fold(0, |seed, byte| mix(seed ^ u64::from(byte)));
                Values::Random { seed }
            }
        };
        let rows = parts.iter().map(|(_, rows)| rows).sum();
        backend.matrix(&MatrixSource { rows, columns, values }, precision)
    }

    pub fn layer<B: Backend>(
        &self,
        backend: &B,
        config: &Config,
        index: usize,
        precision: Precision,
    ) -> Result<Layer<B>> {
        let geometry = &config.geometry;
        let (hidden, intermediate) = (geometry.hidden, geometry.intermediate);
        let (queries, kv) = (geometry.query_width(), geometry.kv_width());
        let name = |part: &str| format!("layers.{index}.{part}.weight");
        let norm = |part, width| self.norm(backend, &name(part), width);
        let matrix =
            |parts: &[(&str, usize)], columns| self.matrix(backend, parts, columns, precision);
        let [q, k, v, o] = ["q", "k", "v", "o"].map(|of| name(&format!("self_attn.{of}_proj")));
        let [gate, up, down] = ["gate", "up", "down"].map(|of| name(&format!("mlp.{of}_proj")));

        let head_norms = if config.head_norms {
            let width = geometry.head_dim;
            Some([norm("self_attn.q_norm", width)?, norm("self_attn.k_norm", width)?])
        } else {
            None
        };
        Ok(Layer {
            qkv: Qkv {
                norm: norm("input_layernorm", hidden)?,
                projection: matrix(&[(&q, queries), (&k, kv), (&v, kv)], hidden)?,
                head_norms,
                rotates: !config.unrotated.contains(&index),
            },
            output: matrix(&[(&o, hidden)], queries)?,
            mlp_norm: norm("post_attention_layernorm", hidden)?,
            gate_up: matrix(&[(&gate, intermediate), (&up, intermediate)], hidden)?,
            down: matrix(&[(&down, hidden)], intermediate)?,
        })
    }
}

/// Fills `out` from index `first` of the values of `tensors`, laid end to end.
fn read_joined(tensors: &[&Tensor], mut first: usize, mut out: &mut [bf16]) -> Result<()> {
    for tensor in tensors {
        let available = tensor.count().saturating_sub(first);
        let (now, later) = out.split_at_mut(available.min(out.len()));
        tensor.read_bf16(first, now)?;
        (first, out) = (first.saturating_sub(tensor.count()), later);
    }
    ensure!(out.is_empty(), "a backend asked for rows past the end of a matrix");
    Ok(())
}
