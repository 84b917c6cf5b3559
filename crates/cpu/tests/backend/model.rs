//! A one-layer decoder with random weights.

use anyhow::Result;
use half::bf16;
use terminator_cpu::{Cpu, InstructionSet};
use terminator_ops::{
    AttentionSpec, Backend, Batch, Geometry, Layer, LayerSpec, MatrixSource, Pass, Precision, Rope,
    Values,
};
use terminator_step::{Chunk, Page, Token};

pub const VOCABULARY: usize = 50;
/// Its embedding is NaN.
pub const POISON: Token = 49;

pub fn geometry(
    hidden: usize,
    intermediate: usize,
    heads: [usize; 2],
    head_dim: usize,
) -> Geometry {
    let ([heads, kv_heads], rope) = (heads, Rope::new(head_dim, 1e4));
    Geometry { hidden, intermediate, heads, kv_heads, head_dim, norm_eps: 1e-6, rope }
}

pub fn cpu(geometry: &Geometry, instructions: InstructionSet, threads: usize) -> Cpu {
    Cpu::new(geometry.clone(), Some(threads)).unwrap().with_instruction_set(instructions)
}

/// A chunk whose rows are all outputs.
pub fn chunk<'a>(cached: usize, tokens: &'a [Token], pages: &'a [Page]) -> Chunk<'a> {
    Chunk { cached, tokens, pages, outputs: tokens.len(), stash: None }
}

pub struct Model {
    cpu: Cpu,
    table: <Cpu as Backend>::Matrix,
    layer: Layer<Cpu>,
    head: <Cpu as Backend>::Matrix,
    cache: <Cpu as Backend>::Cache,
}

impl Model {
    pub fn new(
        instructions: InstructionSet,
        threads: usize,
        precision: Precision,
        pages: usize,
    ) -> Self {
        let geometry = geometry(72, 40, [6, 2], 36);
        let hidden = geometry.hidden;
        let cpu = cpu(&geometry, instructions, threads);
        let matrix = |rows, columns, seed| {
            cpu.matrix(&MatrixSource::random(rows, columns, seed), precision).unwrap()
        };
        let embeddings = |first_row, out: &mut [bf16]| {
            MatrixSource::random(VOCABULARY, hidden, 0).read(first_row, out)?;
            if let Some(row) = out.chunks_mut(hidden).nth(POISON as usize - first_row) {
                row.fill(bf16::NAN);
            }
            Ok(())
        };
        let values = Values::Stored(&embeddings);
        let table = MatrixSource { rows: VOCABULARY, columns: hidden, values };
        let attention = AttentionSpec { qkv_bias: true, ..AttentionSpec::PLAIN };
        let layer = LayerSpec { attention }.tensors(&geometry, 0).try_map(
            |spec| Ok(matrix(spec.rows(), spec.columns, spec.seed())),
            |spec| Ok(vec![spec.neutral + 0.25; spec.width()]),
        );
        Self {
            table: cpu.matrix(&table, precision).unwrap(),
            layer: layer.unwrap(),
            head: matrix(VOCABULARY, hidden, 5),
            cache: cpu.cache(pages).unwrap(),
            cpu,
        }
    }

    pub fn logits(&mut self, chunks: &[Chunk]) -> Result<Vec<f32>> {
        let cpu = &self.cpu;
        let logits = cpu.run(&Batch { pass: Pass::Decoder, chunks }, |plan| {
            let x = cpu.embed(plan, &self.table)?;
            let x = self.layer.forward(cpu, plan, x, &mut self.cache)?;
            cpu.head(plan, &x, &self.layer.mlp_norm, &self.head).map(Some)
        })?;
        cpu.read(&logits.unwrap())
    }
}
