//! The weights of [`PANEL`] outputs and [`DEPTH`] inputs, in any precision.

use std::sync::Mutex;

use bytemuck::Pod;
use half::bf16;

use crate::simd::{LINE, PANEL, Prefetch, Simd};

pub const DEPTH: usize = 32;
/// How many outputs a cache line has weights of.
pub const HALF: usize = PANEL / 2;

/// What did not fit in a tile. Its matrix keeps it.
pub type Spill = [[u8; LINE]; DEPTH / 4];

pub trait Tile: Pod + Send + Sync {
    const IS_INT8: bool;
    /// [`DEPTH`] activations of one row.
    type Inputs<S: Simd>: Pod + Send + Sync;

    fn new(weights: &[[bf16; DEPTH]; PANEL], spills: &Mutex<Vec<Spill>>) -> Self;
    fn weights(&self, output: usize, spills: &[Spill]) -> [f32; DEPTH];
    /// In place: the compiler would put a returned value together byte by byte.
    fn set_inputs<S: Simd>(inputs: &mut Self::Inputs<S>, values: &[f32; DEPTH]);

    /// Adds this tile's share to each row's sums, and asks `prefetch` for as many lines as it has.
    fn accumulate<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        spills: &[Spill],
        sums: &mut [S::Sums; ROWS],
        inputs: &[Self::Inputs<S>; ROWS],
        prefetch: &mut Prefetch,
    );
}
