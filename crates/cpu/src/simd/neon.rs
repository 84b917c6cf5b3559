//! NEON with dot products: Graviton 2, Grace, Apple silicon and later. Activations stay f32.
//!
//! SAFETY, for the whole file: a `Neon` exists only where its instructions do, and each
//! `transmute` is between plain data of one size.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use super::{PANEL, Pairs, Quads, Simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }

    /// The first or second `member` of the four pairs in one `quarter` of a line.
    #[inline(always)]
    fn widen(self, line: &Pairs, quarter: usize, member: usize) -> float32x4_t {
        unsafe {
            let pairs = transmute::<&Pairs, &[uint32x4_t; 4]>(line)[quarter];
            vreinterpretq_f32_u32(match member {
                0 => vshlq_n_u32::<16>(pairs),
                _ => vandq_u32(pairs, vdupq_n_u32(0xffff_0000)),
            })
        }
    }
}

/// `vdotq_s32`, which is not stable yet.
#[inline]
#[target_feature(enable = "dotprod")]
fn dot(mut counts: int32x4_t, weights: int8x16_t, inputs: int32x4_t) -> int32x4_t {
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) counts,
            in(vreg) weights,
            in(vreg) inputs,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    counts
}

impl Simd for Neon {
    const ROWS: usize = 2;
    const INT8_ROWS: usize = 2;
    const CHEAP_ROWS: usize = 3;
    type Input = f32;
    type Quad = [i8; 4];
    type Sums = [float32x4_t; 8];
    type Counts = [int32x4_t; 8];

    #[inline(always)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "dotprod")]
        fn neon<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        unsafe { neon(kernel) }
    }

    #[inline(always)]
    fn input(value: f32) -> f32 {
        value
    }

    #[inline(always)]
    fn sums(self, values: [f32; PANEL]) -> Self::Sums {
        unsafe { transmute(values) }
    }

    #[inline(always)]
    fn values(self, sums: Self::Sums) -> [f32; PANEL] {
        unsafe { transmute(sums) }
    }

    #[inline(always)]
    fn add_pairs<const ROWS: usize>(
        self,
        sums: &mut [Self::Sums; ROWS],
        weights: [&Pairs; 2],
        inputs: [&[f32; 2]; ROWS],
    ) {
        for part in 0..8 {
            for member in 0..2 {
                let weights = self.widen(weights[part / 4], part % 4, member);
                for (sums, inputs) in sums.iter_mut().zip(inputs) {
                    sums[part] = unsafe { vfmaq_n_f32(sums[part], weights, inputs[member]) };
                }
            }
        }
    }

    #[inline(always)]
    fn counts(self, _excess: i32) -> Self::Counts {
        unsafe { [vdupq_n_s32(0); 8] }
    }

    #[inline(always)]
    fn add_quads<const ROWS: usize>(
        self,
        counts: &mut [Self::Counts; ROWS],
        weights: &[Quads; 2],
        inputs: [&[i8; 4]; ROWS],
    ) {
        unsafe {
            let weights = transmute::<&[Quads; 2], &[int8x16_t; 8]>(weights);
            for (part, &weights) in weights.iter().enumerate() {
                let signed = veorq_s8(weights, vdupq_n_s8(i8::MIN));
                for (counts, inputs) in counts.iter_mut().zip(inputs) {
                    counts[part] = dot(counts[part], signed, vdupq_n_s32(bytemuck::cast(*inputs)));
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
        for part in 0..8 {
            unsafe {
                let scale = vmulq_n_f32(scales[part], scale);
                sums[part] = vfmaq_f32(sums[part], vcvtq_f32_s32(counts[part]), scale);
            }
        }
    }
}
