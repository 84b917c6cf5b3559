//! bf16 weights as they are.

use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};
use half::bf16;

use super::tile::{DEPTH, HALF, Spill, Tile};
use crate::lanes;
use crate::simd::{self, PANEL, Pairs, Prefetch, Simd};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct PlainTile([[Pairs; 2]; DEPTH / 2]);

impl Tile for PlainTile {
    const IS_INT8: bool = false;
    type Inputs<S: Simd> = [S::Input; DEPTH];

    #[inline(always)]
    fn new(weights: &[[bf16; DEPTH]; PANEL], _: &Mutex<Vec<Spill>>) -> Self {
        let mut tile = Self::zeroed();
        for (output, weights) in weights.iter().enumerate() {
            for (lines, pair) in tile.0.iter_mut().zip(weights.as_chunks().0) {
                lines[output / HALF].0[output % HALF] = *pair;
            }
        }
        tile
    }

    fn weights(&self, output: usize, _: &[Spill]) -> [f32; DEPTH] {
        std::array::from_fn(|input| {
            lanes::widen(self.0[input / 2][output / HALF].0[output % HALF][input % 2])
        })
    }

    #[inline(always)]
    fn set_inputs<S: Simd>(inputs: &mut Self::Inputs<S>, values: &[f32; DEPTH]) {
        *inputs = simd::inputs::<S, DEPTH>(values);
    }

    #[inline(always)]
    fn accumulate<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        _: &[Spill],
        sums: &mut [S::Sums; ROWS],
        inputs: &[Self::Inputs<S>; ROWS],
        prefetch: &mut Prefetch,
    ) {
        for pair in simd::rolled::<{ DEPTH / 2 }>() {
            let [low, high] = &self.0[pair];
            prefetch.two_lines();
            simd.add_pairs(
                sums,
                [low, high],
                inputs.each_ref().map(|row| &row.as_chunks().0[pair]),
            );
        }
    }
}
