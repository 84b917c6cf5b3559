//! Plain arrays, for any processor. The compiler uses the vectors that its target always has.

use bytemuck::{cast, cast_ref};

use super::{PANEL, Pairs, Quads, Simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portable;

/// The first or second `member` of a pair of bf16.
#[inline(always)]
fn widen(pair: u32, member: usize) -> f32 {
    f32::from_bits(if member == 0 { pair << 16 } else { pair & 0xffff_0000 })
}

impl Simd for Portable {
    // With more, the compiler tries to vectorise across rows and ends up with scalar code.
    const ROWS: usize = 1;
    const INT8_ROWS: usize = 1;
    const CHEAP_ROWS: usize = 1;
    type Input = f32;
    type Quad = [i8; 4];
    type Sums = [[f32; PANEL / 2]; 2];
    type Counts = [[i32; PANEL / 2]; 2];

    #[inline(always)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        kernel()
    }

    #[inline(always)]
    fn input(value: f32) -> f32 {
        value
    }

    #[inline(always)]
    fn sums(self, values: [f32; PANEL]) -> Self::Sums {
        cast(values)
    }

    #[inline(always)]
    fn values(self, sums: Self::Sums) -> [f32; PANEL] {
        cast(sums)
    }

    #[inline(always)]
    fn multiply_add(a: f32, b: f32, sum: f32) -> f32 {
        if cfg!(target_arch = "aarch64") { a.mul_add(b, sum) } else { a * b + sum }
    }

    #[inline(always)]
    fn add_pairs<const ROWS: usize>(
        self,
        sums: &mut [Self::Sums; ROWS],
        weights: [&Pairs; 2],
        inputs: [&[f32; 2]; ROWS],
    ) {
        for (half, weights) in weights.into_iter().enumerate() {
            let pairs: &[u32; PANEL / 2] = cast_ref(weights);
            for (sums, inputs) in sums.iter_mut().zip(inputs) {
                for (sum, &pair) in sums[half].iter_mut().zip(pairs) {
                    let first = Self::multiply_add(widen(pair, 0), inputs[0], *sum);
                    *sum = Self::multiply_add(widen(pair, 1), inputs[1], first);
                }
            }
        }
    }

    #[inline(always)]
    fn counts(self, excess: i32) -> Self::Counts {
        [[excess.wrapping_neg(); PANEL / 2]; 2]
    }

    #[inline(always)]
    fn add_quads<const ROWS: usize>(
        self,
        counts: &mut [Self::Counts; ROWS],
        weights: &[Quads; 2],
        inputs: [&[i8; 4]; ROWS],
    ) {
        for (half, weights) in weights.iter().enumerate() {
            let quads: &[u32; PANEL / 2] = cast_ref(weights);
            for (counts, inputs) in counts.iter_mut().zip(inputs) {
                for (member, &input) in inputs.iter().enumerate() {
                    for (count, quad) in counts[half].iter_mut().zip(quads) {
                        let weight = (quad >> (8 * member) & 0xff) as i32;
                        *count = count.wrapping_add(weight * i32::from(input));
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn add_scaled(
        self,
        sums: &mut Self::Sums,
        counts: Self::Counts,
        scales: Self::Sums,
        scale: f32,
    ) {
        for half in 0..2 {
            for ((sum, count), own) in sums[half].iter_mut().zip(counts[half]).zip(scales[half]) {
                *sum = Self::multiply_add(count as f32, own * scale, *sum);
            }
        }
    }
}
