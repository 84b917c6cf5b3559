//! Weights and activations rounded to bytes.

use std::sync::Mutex;

use bytemuck::{Pod, Zeroable, cast, cast_ref};
use half::bf16;

use super::tile::{DEPTH, HALF, Spill, Tile};
use crate::lanes;
use crate::simd::{PANEL, Pairs, Prefetch, Quads, Simd};

/// Each output has a scale of its own in each tile, and so has each row of activations. An outlier
/// therefore coarsens only the 31 values beside it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int8Tile {
    quads: [[Quads; 2]; DEPTH / 4],
    scales: Pairs,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int8Inputs {
    quads: [[i8; 4]; DEPTH / 4],
    scale: f32,
    /// See [`Simd::counts`].
    excess: i32,
}

/// `scale` is at least 1/127 of every value.
#[inline(always)]
fn quantize(values: &[f32; DEPTH], scale: f32) -> [i8; DEPTH] {
    let inverse = if scale >= f32::MIN_POSITIVE { 1.0 / scale } else { 0.0 };
    let mut bytes = [0; DEPTH];
    for (byte, value) in bytes.iter_mut().zip(values) {
        *byte = lanes::round_to_byte(value * inverse);
    }
    bytes
}

impl Tile for Int8Tile {
    const IS_INT8: bool = true;
    type Inputs<S: Simd> = Int8Inputs;

    #[inline(always)]
    fn new(weights: &[[bf16; DEPTH]; PANEL], _: &Mutex<Vec<Spill>>) -> Self {
        let mut tile = Self::zeroed();
        for (output, weights) in weights.iter().enumerate() {
            let mut values = [0.0; DEPTH];
            for (value, &weight) in values.iter_mut().zip(weights) {
                *value = lanes::widen(weight);
            }
            // Rounding to bf16 takes at most 1/256 off the scale, so the largest weight stays below 127.5.
            let scale = lanes::narrow(lanes::magnitude(&values) / 127.0);
            tile.scales.0[output % HALF][output / HALF] = scale;
            let bytes = quantize(&values, lanes::widen(scale));
            for (lines, quad) in tile.quads.iter_mut().zip(cast::<_, [u32; DEPTH / 4]>(bytes)) {
                lines[output / HALF].0[output % HALF] = cast(quad ^ 0x8080_8080);
            }
        }
        tile
    }

    fn weights(&self, output: usize, _: &[Spill]) -> [f32; DEPTH] {
        let scale = lanes::widen(self.scales.0[output % HALF][output / HALF]);
        std::array::from_fn(|input| {
            let byte = self.quads[input / 4][output / HALF].0[output % HALF][input % 4];
            (i32::from(byte) - Quads::ZERO) as f32 * scale
        })
    }

    #[inline(always)]
    fn inputs<S: Simd>(values: &[f32; DEPTH]) -> Int8Inputs {
        let scale = lanes::magnitude(values) / 127.0;
        let bytes = quantize(values, scale);
        let mut sum = 0;
        for byte in bytes {
            sum += i32::from(byte);
        }
        Int8Inputs { quads: *cast_ref(&bytes), scale, excess: sum * Quads::ZERO }
    }

    #[inline(always)]
    fn accumulate<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        _: &[Spill],
        sums: &mut [S::Sums; ROWS],
        inputs: &[Int8Inputs; ROWS],
        prefetch: &mut Prefetch,
    ) {
        let mut counts = [simd.counts(0); ROWS];
        for row in 0..ROWS {
            counts[row] = simd.counts(inputs[row].excess);
        }
        for (quad, lines) in self.quads.iter().enumerate() {
            prefetch.two_lines();
            simd.add_quads(&mut counts, lines, inputs.each_ref().map(|row| &row.quads[quad]));
        }
        prefetch.line();
        for row in 0..ROWS {
            simd.add_scaled(&mut sums[row], counts[row], &self.scales, inputs[row].scale);
        }
    }
}
