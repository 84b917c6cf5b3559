//! AVX-512 with BF16 and VNNI: Zen 4, Sapphire Rapids and later.
//!
//! SAFETY, for the whole file: an `Avx512` exists only where its instructions do, and each
//! `transmute` is between plain data of one size.

use std::arch::x86_64::*;
use std::mem::transmute;

use bytemuck::cast;
use half::bf16;

use super::{LINE, PANEL, Pairs, Quads, Simd};
use crate::lanes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512bf16")
            && is_x86_feature_detected!("avx512vnni")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        present.then_some(Self(()))
    }
}

impl Simd for Avx512 {
    const ROWS: usize = 12;
    const INT8_ROWS: usize = 8;
    const CHEAP_ROWS: usize = 8;
    const UNPACKS: bool = true;
    const PACKS_CACHE: bool = true;
    type Input = bf16;
    type Quad = [i8; 4];
    type Sums = [__m512; 2];
    type Counts = [__m512i; 2];

    #[inline(always)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx512bf16,avx512vnni,avx512bw,avx512dq,avx512vl")]
        fn avx512<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        unsafe { avx512(kernel) }
    }

    #[inline(always)]
    fn input(value: f32) -> bf16 {
        lanes::narrow(value)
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
    fn look_up(self, palette: [u8; 16], codes: [u8; LINE]) -> [[u8; LINE]; 2] {
        unsafe {
            let palette = _mm512_broadcast_i32x4(cast(palette));
            let codes = transmute::<[u8; LINE], __m512i>(codes);
            let low = _mm512_and_si512(codes, _mm512_set1_epi8(15));
            let high = _mm512_and_si512(_mm512_srli_epi16::<4>(codes), _mm512_set1_epi8(15));
            transmute([_mm512_shuffle_epi8(palette, low), _mm512_shuffle_epi8(palette, high)])
        }
    }

    #[inline(always)]
    fn join(self, lows: [u8; LINE], highs: [u8; LINE]) -> [Pairs; 2] {
        unsafe {
            let [lows, highs] = transmute::<[[u8; LINE]; 2], [__m512i; 2]>([lows, highs]);
            transmute([_mm512_unpacklo_epi8(lows, highs), _mm512_unpackhi_epi8(lows, highs)])
        }
    }

    #[inline(always)]
    fn add_pairs<const ROWS: usize>(
        self,
        sums: &mut [Self::Sums; ROWS],
        weights: [&Pairs; 2],
        inputs: [&[bf16; 2]; ROWS],
    ) {
        for row in 0..ROWS {
            for half in 0..2 {
                unsafe {
                    let input = _mm512_set1_epi32(cast(*inputs[row]));
                    let input = transmute::<__m512i, __m512bh>(input);
                    let weights = transmute::<Pairs, __m512bh>(*weights[half]);
                    sums[row][half] = _mm512_dpbf16_ps(sums[row][half], weights, input);
                }
            }
        }
    }

    #[inline(always)]
    fn counts(self, excess: i32) -> Self::Counts {
        unsafe { [_mm512_set1_epi32(excess.wrapping_neg()); 2] }
    }

    #[inline(always)]
    fn add_quads<const ROWS: usize>(
        self,
        counts: &mut [Self::Counts; ROWS],
        weights: &[Quads; 2],
        inputs: [&[i8; 4]; ROWS],
    ) {
        for row in 0..ROWS {
            for half in 0..2 {
                unsafe {
                    let input = _mm512_set1_epi32(cast(*inputs[row]));
                    let weights = transmute::<Quads, __m512i>(weights[half]);
                    counts[row][half] = _mm512_dpbusd_epi32(counts[row][half], weights, input);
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
            unsafe {
                let scale = _mm512_mul_ps(scales[half], _mm512_set1_ps(scale));
                sums[half] = _mm512_fmadd_ps(_mm512_cvtepi32_ps(counts[half]), scale, sums[half]);
            }
        }
    }
}
