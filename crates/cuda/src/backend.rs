//! The operations. Inside a pass they only record commands; `run` sends those, or replays their graph.

use anyhow::{Result, ensure};
use half::bf16;
use terminator_ops::{Backend, Batch, MatrixSource, Precision, Qkv};
use terminator_step::{Draw, PAGE_TOKENS, STASH_ROWS, Sample};

use crate::{
    Cuda, Logits, Rows,
    device::{Buffer, Command},
    kernels::{
        ATTENTION_WARPS, AttentionParams, Epilogue, ExposeParams, RopeParams, ScatterParams,
        THREADS,
    },
    matrix::Matrix,
    plan::Plan,
    projection::Projection,
};

/// Passes up to this size, with an output for every row, become graphs: decode, drafts and the probe.
const MOST_GRAPH_ROWS: usize = 128;

impl Backend for Cuda {
    type Matrix = Matrix;
    type Vector = Buffer;
    type Cache = Buffer;
    type Stash = Matrix;
    type Plan = Plan;
    type Rows = Rows;
    type Logits = Logits;

    fn matrix(&self, source: &MatrixSource, precision: Precision) -> Result<Matrix> {
        if precision != Precision::Bf16 {
            let largest_layer_matrix = 2 * self.geometry.intermediate * self.geometry.hidden;
            self.reserve(&self.workspace.widened, 2 * largest_layer_matrix)?;
        }
        Matrix::load(&self.device, source, precision)
    }

    fn vector(&self, values: &[f32]) -> Result<Buffer> {
        let values: Vec<_> = values.iter().copied().map(bf16::from_f32).collect();
        Buffer::holding(&self.device, &values)
    }

    fn cache(&self, pages: usize) -> Result<Buffer> {
        Buffer::new(&self.device, pages * PAGE_TOKENS * (crate::STORAGE.cache)(&self.geometry))
    }

    fn stash(&self, sequences: usize) -> Result<Matrix> {
        Matrix::zeros(&self.device, sequences * STASH_ROWS, self.geometry.hidden)
    }

    fn run(
        &self,
        batch: &Batch,
        pass: impl FnOnce(&Plan) -> Result<Option<Logits>>,
    ) -> Result<Option<Logits>> {
        let rows = batch.row_count();
        ensure!(rows <= self.capacity.rows, "a pass of {rows} rows does not fit");
        let replayable = rows <= MOST_GRAPH_ROWS && rows == batch.output_count();
        let plan = loop {
            let base = self.workspace.plan.borrow().address;
            let (plan, upload) =
                Plan::new(batch, &self.geometry, self.attention_warps, replayable, base);
            if !self.reserve(&self.workspace.plan, upload.0.len())? {
                self.device.upload(base, &upload.0)?;
                break plan;
            }
        };
        if replayable && let Some((graph, logits)) = self.graphs.borrow().get(&(batch.pass, rows)) {
            return graph().map(|()| *logits);
        }

        let logits = pass(&plan);
        let (commands, logits) = (self.commands.take(), logits?);
        self.device.execute(&commands)?;
        if replayable {
            // Built while the device runs the commands, so the first use of a size costs little.
            let graph = self.device.clone().graph(&commands)?;
            self.graphs.borrow_mut().insert((batch.pass, rows), (graph, logits));
        }
        Ok(logits)
    }

    fn embed(&self, plan: &Plan, table: &Matrix) -> Result<Rows> {
        let x = Rows { address: self.workspace.residual.address, count: plan.rows };
        self.record(table.gather(0, plan.tokens, x.count, x.address));
        Ok(x)
    }

    fn qkv(&self, plan: &Plan, x: &Rows, weights: &Qkv<Self>, cache: &mut Buffer) -> Result<Rows> {
        let qkv = self.multiply(Projection {
            x: *x,
            picks: 0,
            norm: Some(&weights.norm),
            weights: &weights.projection,
            epilogue: Epilogue::Store,
            out: self.workspace.qkv.address,
        });
        let geometry = &self.geometry;
        let head_norm = |index: usize| weights.head_norms.as_ref().map_or(0, |n| n[index].address);
        let params = RopeParams {
            qkv: qkv.address,
            bias: weights.bias.as_ref().map_or(0, |bias| bias.address),
            query_norm: head_norm(0),
            key_norm: head_norm(1),
            frequencies: if weights.rotates { self.frequencies.address } else { 0 },
            positions: plan.positions,
            slots: plan.slots,
            query_factors: plan.query_factors,
            queries: self.workspace.queries.address,
            cache: cache.address,
            heads: geometry.heads as i32,
            kv_heads: geometry.kv_heads as i32,
            amplitude: geometry.rope.amplitude,
            eps: geometry.norm_eps,
        };
        let grid = [(geometry.heads + 2 * geometry.kv_heads).div_ceil(THREADS / 32), plan.rows];
        self.record(Command::launch(format!("rope{}", geometry.head_dim), grid, THREADS, params));
        Ok(Rows { address: params.queries, ..*x })
    }

    fn attend(&self, plan: &Plan, queries: &Rows, cache: &Buffer) -> Result<Rows> {
        let (geometry, (merge_count, merges)) = (&self.geometry, plan.merges);
        let params = AttentionParams {
            queries: queries.address,
            cache: cache.address,
            spans: 0,
            merges,
            pages: plan.pages,
            positions: plan.positions,
            partials: self.workspace.partials.address,
            out: self.workspace.attended.address,
            heads: geometry.heads as i32,
            kv_heads: geometry.kv_heads as i32,
        };
        for (kernel, (blocks, spans)) in
            [("attend_together", plan.spans_together), ("attend", plan.spans_apart)]
        {
            if blocks > 0 {
                let (kernel, grid) =
                    (format!("{kernel}{}", geometry.head_dim), [geometry.kv_heads, blocks]);
                let params = AttentionParams { spans, ..params };
                self.record(Command::launch(kernel, grid, 32 * ATTENTION_WARPS, params));
            }
        }
        if merge_count > 0 {
            let kernel = format!("merge{}", geometry.head_dim);
            self.record(Command::launch(kernel, [geometry.heads, merge_count], THREADS, params));
        }
        Ok(Rows { address: params.out, ..*queries })
    }

    fn project(&self, x: &Rows, weights: &Matrix, residual: Rows) -> Result<Rows> {
        let (epilogue, out) = (Epilogue::Add, residual.address);
        Ok(self.multiply(Projection { x: *x, picks: 0, norm: None, weights, epilogue, out }))
    }

    fn swiglu(&self, x: &Rows, norm: &Buffer, weights: &Matrix) -> Result<Rows> {
        let (epilogue, out) = (Epilogue::Swiglu, self.workspace.gated.address);
        Ok(self.multiply(Projection { x: *x, picks: 0, norm: Some(norm), weights, epilogue, out }))
    }

    fn head(&self, plan: &Plan, x: &Rows, norm: &Buffer, weights: &Matrix) -> Result<Logits> {
        self.reserve(&self.workspace.logits, plan.outputs * weights.rows * size_of::<f32>())?;
        let logits = self.multiply(Projection {
            x: Rows { count: plan.outputs, ..*x },
            picks: plan.output_rows,
            norm: Some(norm),
            weights,
            epilogue: Epilogue::StoreF32,
            out: self.workspace.logits.borrow().address,
        });
        Ok(Logits { address: logits.address, rows: logits.count, width: weights.rows })
    }

    fn expose(&self, x: Rows) -> Result<Logits> {
        let (rows, width) = (x.count, self.geometry.hidden);
        self.reserve(&self.workspace.logits, rows * width * size_of::<f32>())?;
        let address = self.workspace.logits.borrow().address;
        let params = ExposeParams { x: x.address, out: address, width: width as u64 };
        self.record(Command::launch("expose", [rows, 1], THREADS, params));
        Ok(Logits { address, rows, width })
    }

    fn keep(&self, plan: &Plan, x: &Rows, stash: &mut Matrix) -> Result<()> {
        let (table, width) = (stash.rows_from(0).values, stash.columns as u64);
        let params = ScatterParams { x: x.address, places: plan.stash_rows, table, width };
        self.record(Command::launch("scatter", [x.count, 1], THREADS, params));
        Ok(())
    }

    fn recall(&self, plan: &Plan, stash: &Matrix) -> Result<Rows> {
        let x = Rows { address: self.workspace.residual.address, count: plan.rows };
        self.record(stash.gather(0, plan.stash_rows, x.count, x.address));
        Ok(x)
    }

    fn sample(&self, logits: Logits, draws: &[Draw]) -> Result<Vec<Option<Sample>>> {
        self.draw(logits, draws)
    }

    fn read(&self, logits: &Logits) -> Result<Vec<f32>> {
        let mut values = vec![0.0; logits.rows * logits.width];
        self.device.download(logits.address, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
}
