//! The check's model: one random layer, which also stands in for a probe's.

use anyhow::Result;
use half::bf16;
use terminator_step::mix;

use super::{Check, SEQUENCES};
use crate::{Backend, Batch, Layer, MatrixSource, Pass, Precision, Qkv, Values};

pub struct Model<B: Backend> {
    pub backend: B,
    /// Both the embedding and the output head.
    table: B::Matrix,
    layer: Layer<B>,
    final_norm: B::Norm,
    probe_head: B::Matrix,
    cache: B::Cache,
    probe_cache: B::Cache,
    stash: B::Stash,
}

impl<B: Backend> Model<B> {
    pub fn new(backend: B, check: &Check, precision: Precision, pages: usize) -> Result<Self> {
        let geometry = &check.geometry;
        let hidden = geometry.hidden;
        let matrix =
            |rows, columns, seed| eight_bit_matrix(&backend, rows, columns, seed, precision);
        let norm = |width: usize, seed: u64| {
            let weight = |index| 0.5 + (mix(seed << 32 | index) % 64) as f32 / 64.0;
            backend.norm(&(0..width as u64).map(weight).collect::<Vec<_>>())
        };
        // Qwen3 has these norms and Llama has not; so that checks cover both, they go with even groups.
        let head_norms = [norm(geometry.head_dim, 1)?, norm(geometry.head_dim, 2)?];
        let head_norms = geometry.group().is_multiple_of(2).then_some(head_norms);
        Ok(Self {
            table: matrix(check.vocabulary, hidden, 1)?,
            layer: Layer {
                qkv: Qkv {
                    norm: norm(hidden, 3)?,
                    projection: matrix(geometry.qkv_width(), hidden, 2)?,
                    head_norms,
                    rotates: true,
                },
                output: matrix(hidden, geometry.query_width(), 3)?,
                mlp_norm: norm(hidden, 4)?,
                gate_up: matrix(2 * geometry.intermediate, hidden, 4)?,
                down: matrix(hidden, geometry.intermediate, 5)?,
            },
            final_norm: norm(hidden, 5)?,
            probe_head: backend.matrix(&MatrixSource::random(1, hidden, 6), Precision::Bf16)?,
            cache: backend.cache(pages)?,
            probe_cache: backend.cache(pages)?,
            stash: backend.stash(SEQUENCES)?,
            backend,
        })
    }

    pub fn run(&mut self, batch: &Batch) -> Result<Option<B::Logits>> {
        let backend = &self.backend;
        backend.run(batch, |plan| match batch.pass {
            Pass::Decoder => {
                let x = backend.embed(plan, &self.table)?;
                let x = self.layer.forward(backend, plan, x, &mut self.cache)?;
                backend.qkv(plan, &x, &self.layer.qkv, &mut self.probe_cache)?;
                backend.keep(plan, &x, &mut self.stash)?;
                let logits = || backend.head(plan, &x, &self.final_norm, &self.table);
                (batch.output_count() > 0).then(logits).transpose()
            }
            Pass::States => {
                let x = backend.embed(plan, &self.table)?;
                backend.expose(self.layer.forward(backend, plan, x, &mut self.cache)?).map(Some)
            }
            Pass::Tap(_) => backend.expose(backend.recall(plan, &self.stash)?).map(Some),
            Pass::Probe => {
                let x = backend.recall(plan, &self.stash)?;
                let x = self.layer.forward(backend, plan, x, &mut self.probe_cache)?;
                backend.head(plan, &x, &self.final_norm, &self.probe_head).map(Some)
            }
        })
    }
}

/// Weights on 15 levels, which survive 8-bit storage, so one tolerance serves every precision.
/// Rows differ in scale, and the last eighth repeats the first so that logits tie.
fn eight_bit_matrix<B: Backend>(
    backend: &B,
    rows: usize,
    columns: usize,
    seed: u64,
    precision: Precision,
) -> Result<B::Matrix> {
    let level_size = (0.15 / (columns as f32).sqrt()).log2().round().exp2();
    let read = |first_row: usize, out: &mut [bf16]| {
        for (row, values) in (first_row..).zip(out.chunks_mut(columns)) {
            let key = mix(seed << 32 | (row % (rows - rows / 8)) as u64);
            let step = level_size * (1.0 + (key % 4) as f32 / 4.0);
            for (column, value) in (0..).zip(values) {
                *value = bf16::from_f32(((mix(key ^ column) % 15) as f32 - 7.0) * step);
            }
        }
        Ok(())
    };
    backend.matrix(&MatrixSource { rows, columns, values: Values::Stored(&read) }, precision)
}
