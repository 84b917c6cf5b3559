//! Weights, repacked at load into the order in which a product reads them.
//!
//! A matrix is a run of panels of [`PANEL`] outputs, and a panel is a run of tiles of [`DEPTH`]
//! inputs. Outputs lie across the lanes of a vector, so a sum is one chain of additions in input
//! order: it has the same bits whatever other rows or threads there are.

mod product;
mod tile;

use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};
use half::bf16;
use terminator_ops::{MatrixSource, Precision};

use crate::lanes;
use crate::machine::Machine;
use crate::memory::{Disjoint, Memory};
use crate::rows::Rows;
use crate::simd::{PANEL, with_simd};
use product::Product;
pub(crate) use product::even_share;
use tile::{Bf16Tile, DEPTH, Int8Tile, Tile};

pub struct Matrix {
    tiles: Memory,
    is_int8: bool,
    pub(crate) outputs: usize,
    pub(crate) inputs: usize,
}

/// The memory of a matrix, with its scales.
pub fn matrix_bytes(rows: usize, columns: usize, precision: Precision) -> usize {
    let tile = match precision {
        Precision::Bf16 => size_of::<Bf16Tile>(),
        Precision::Int8 | Precision::Fp8 => size_of::<Int8Tile>(),
    };
    rows.div_ceil(PANEL) * columns.div_ceil(DEPTH) * tile
}

impl Matrix {
    pub(crate) fn load(
        machine: &Machine,
        source: &MatrixSource,
        precision: Precision,
    ) -> Result<Self> {
        let (outputs, inputs) = (source.rows, source.columns);
        ensure!(outputs > 0 && inputs > 0, "a matrix of {outputs} by {inputs} is empty");
        let tiles = match precision {
            Precision::Bf16 => pack::<Bf16Tile>(machine, source)?,
            Precision::Int8 => pack::<Int8Tile>(machine, source)?,
            Precision::Fp8 => bail!("fp8 weights need a CUDA device; on the CPU, use int8"),
        };
        Ok(Self { tiles, is_int8: precision == Precision::Int8, outputs, inputs })
    }

    /// The weights of one output.
    pub(crate) fn read_row(&self, output: usize, row: &mut [f32]) {
        fn read<T: Tile>(tiles: &[T], output: usize, row: &mut [f32]) {
            let panel = &tiles[output / PANEL * row.len().div_ceil(DEPTH)..];
            for (values, tile) in row.chunks_mut(DEPTH).zip(panel) {
                values.copy_from_slice(&tile.weights(output % PANEL)[..values.len()]);
            }
        }
        match self.is_int8 {
            false => read::<Bf16Tile>(self.tiles.view(), output, row),
            true => read::<Int8Tile>(self.tiles.view(), output, row),
        }
    }

    /// `x · selfᵀ`, plus `residual` if there is one.
    pub(crate) fn apply(
        &self,
        machine: &Machine,
        x: &Rows,
        residual: Option<Rows>,
    ) -> Result<Rows> {
        let adds = residual.is_some();
        let mut out = match residual {
            Some(residual) => residual,
            None => Rows::new(&machine.spares, x.count, self.outputs)?,
        };
        ensure!(
            (x.width, out.width, out.count) == (self.inputs, self.outputs, x.count),
            "a matrix of {} by {} cannot take rows of {} to rows of {}",
            self.outputs,
            self.inputs,
            x.width,
            out.width
        );
        let product = Product { machine, x, out: &mut out, adds };
        with_simd!(machine.instructions, simd => match self.is_int8 {
            false => product.run::<_, Bf16Tile>(simd, self.tiles.view()),
            true => product.run::<_, Int8Tile>(simd, self.tiles.view()),
        })?;
        Ok(out)
    }
}

/// Each thread holds one panel of the source at a time.
fn pack<T: Tile>(machine: &Machine, source: &MatrixSource) -> Result<Memory> {
    let (panels, depth) = (source.rows.div_ceil(PANEL), source.columns.div_ceil(DEPTH));
    let mut memory = Memory::new::<T>(panels * depth)?;
    let tiles = Disjoint::new(memory.view_mut::<T>());
    let failure = OnceLock::new();
    machine.with_scratch(panels, PANEL * source.columns, |panel, stored: &mut [bf16]| {
        let stored = &mut stored[..PANEL.min(source.rows - panel * PANEL) * source.columns];
        if let Err(error) = source.read(panel * PANEL, stored) {
            failure.get_or_init(|| error);
            return;
        }
        // SAFETY: each task has its own panel.
        let tiles = unsafe { tiles.run(panel, depth) };
        machine.instructions.enter(
            #[inline(always)]
            || pack_panel(stored, source.columns, tiles),
        );
    })?;
    failure.into_inner().map_or(Ok(memory), Err)
}

#[inline(always)]
fn pack_panel<T: Tile>(stored: &[bf16], columns: usize, tiles: &mut [T]) {
    for (index, tile) in tiles.iter_mut().enumerate() {
        for (output, row) in stored.chunks_exact(columns).enumerate() {
            tile.set_weights(output, &lanes::padded(&row[index * DEPTH..]));
        }
    }
}
