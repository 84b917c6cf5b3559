//! The decoder layer. Qwen3, Ministral, Llama and the probe differ only in its data.

use anyhow::Result;

use crate::Backend;

pub struct Qkv<B: Backend + ?Sized> {
    pub norm: B::Norm,
    /// The rows of q, then k, then v.
    pub projection: B::Matrix,
    /// Qwen3's per-head norms of q and of k.
    pub head_norms: Option<[B::Norm; 2]>,
    /// Whether RoPE turns q and k.
    pub rotates: bool,
}

pub struct Layer<B: Backend> {
    pub qkv: Qkv<B>,
    pub output: B::Matrix,
    pub mlp_norm: B::Norm,
    /// The rows of gate, then up.
    pub gate_up: B::Matrix,
    pub down: B::Matrix,
}

impl<B: Backend> Layer<B> {
    pub fn forward(
        &self,
        backend: &B,
        plan: &B::Plan,
        x: B::Rows,
        cache: &mut B::Cache,
    ) -> Result<B::Rows> {
        let queries = backend.qkv(plan, &x, &self.qkv, cache)?;
        let attended = backend.attend(plan, &queries, cache)?;
        let x = backend.project(&attended, &self.output, x)?;
        let gated = backend.swiglu(&x, &self.mlp_norm, &self.gate_up)?;
        backend.project(&gated, &self.down, x)
    }
}
