//! The matrix product, for any number of rows.
//!
//! Rows are cut into bands whose sums fit in the registers. A task takes one panel through several
//! bands: the first finds it in the L2 cache, where the task before asked for it while computing.

use anyhow::Result;

use super::tile::{DEPTH, Spill, Tile};
use crate::machine::Machine;
use crate::memory::Disjoint;
use crate::rows::Rows;
use crate::simd::{PANEL, Prefetch, Simd, with_rows};

/// About how many rows a task has. Their activations stay in the L2 cache from panel to panel.
const TASK_ROWS: usize = 96;
/// How far ahead a task with a single band asks for weights, in bytes. More rows read less evenly.
const LEAD: usize = 6 << 10;
const LEAD_FOR_A_ROW: usize = 768;

pub struct Product<'a> {
    pub machine: &'a Machine,
    pub x: &'a Rows,
    pub out: &'a mut Rows,
    /// Adds to `out` instead of replacing it.
    pub adds: bool,
}

const fn most_rows<S: Simd, T: Tile>() -> usize {
    if T::IS_INT8 { S::INT8_ROWS } else { S::ROWS }
}

/// The size of the parts when `count` is cut evenly into as few as possible of at most `most`.
pub fn even_share(count: usize, most: usize) -> usize {
    count.div_ceil(count.div_ceil(most).max(1)).max(1)
}

impl Product<'_> {
    pub fn run<S: Simd, T: Tile>(self, simd: S, tiles: &[T], spills: &[Spill]) -> Result<()> {
        let Self { machine, x, out, adds } = self;
        let depth = x.width.div_ceil(DEPTH);
        let panels = tiles.len() / depth;
        let band_rows = even_share(x.count, most_rows::<S, T>());

        // [band, depth, rows of the band]
        let mut inputs = machine.spares.take::<T::Inputs<S>>(x.count * depth)?;
        machine.each_chunk(&mut inputs, band_rows * depth, |band, inputs| {
            simd.enter(
                #[inline(always)]
                || pack_band::<S, T>(x, band * band_rows, inputs),
            );
        });

        let task_rows = even_share(x.count.div_ceil(band_rows), TASK_ROWS / band_rows) * band_rows;
        let (inputs, stride) = (&*inputs, out.stride / PANEL);
        let out = Disjoint::new(out.values.as_chunks_mut::<PANEL>().0);
        machine.pool.run(x.count.div_ceil(task_rows) * panels, &|task, _| {
            let (first_row, panel) = (task / panels * task_rows, task % panels);
            let inputs = &inputs[first_row * depth..x.count.min(first_row + task_rows) * depth];
            let tiles = &tiles[panel * depth..][..depth];
            let bands = inputs.chunks(band_rows * depth);
            let passes = bands.len();
            let lead = if passes == 1 { LEAD + x.count * LEAD_FOR_A_ROW } else { size_of_val(tiles) };
            let mut prefetch = Prefetch::new(tiles.as_ptr().wrapping_byte_add(lead), passes);
            for (band, inputs) in bands.enumerate() {
                let first = (first_row + band * band_rows) * stride + panel;
                // SAFETY: each task has its own panel of its own rows.
                let out = |row: usize| unsafe { &mut out.run(first + row * stride, 1)[0] };
                with_rows!(inputs.len() / depth, most_rows::<S, T>(), ROWS => simd.enter(
                    #[inline(always)]
                    || multiply_band::<S, T, ROWS>(simd, tiles, spills, inputs, &mut prefetch, out, adds),
                ));
            }
        });
        Ok(())
    }
}

#[inline(always)]
fn pack_band<S: Simd, T: Tile>(x: &Rows, first_row: usize, inputs: &mut [T::Inputs<S>]) {
    let rows = inputs.len() / x.width.div_ceil(DEPTH);
    for row in 0..rows {
        let values = x.padded(first_row + row).as_chunks().0;
        for (inputs, values) in inputs.chunks_exact_mut(rows).zip(values) {
            T::set_inputs::<S>(&mut inputs[row], values);
        }
    }
}

#[inline(always)]
fn multiply_band<'a, S: Simd, T: Tile, const ROWS: usize>(
    simd: S,
    tiles: &[T],
    spills: &[Spill],
    inputs: &[T::Inputs<S>],
    prefetch: &mut Prefetch,
    out: impl Fn(usize) -> &'a mut [f32; PANEL],
    adds: bool,
) {
    for row in 0..ROWS {
        Prefetch::new(out(row), 1).two_lines();
    }
    let (mut sums, mut ahead) = ([simd.zeros(); ROWS], *prefetch);
    for (tile, inputs) in tiles.iter().zip(inputs.as_chunks::<ROWS>().0) {
        tile.accumulate(simd, spills, &mut sums, inputs, &mut ahead);
    }
    *prefetch = ahead;
    for row in 0..ROWS {
        let (out, sums) = (out(row), simd.values(sums[row]));
        if adds {
            for (out, sum) in out.iter_mut().zip(sums) {
                *out += sum;
            }
        } else {
            *out = sums;
        }
    }
}
