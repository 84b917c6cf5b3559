//! AVX2 with FMA: Haswell, Zen and later. Weights are widened in registers; activations stay f32.
//!
//! SAFETY, for the whole file: an `Avx2` exists only where its instructions do, and each
//! `transmute` is between plain data of one size.

use std::arch::x86_64::*;
use std::mem::transmute;

use bytemuck::cast;

use super::{LINE, PANEL, Pairs, Quads, Simd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
    }

    /// The first or second `member` of the eight pairs in one `half` of a line.
    #[inline(always)]
    fn widen(self, line: &Pairs, half: usize, member: usize) -> __m256 {
        unsafe {
            let pairs = transmute::<&Pairs, &[__m256i; 2]>(line)[half];
            _mm256_castsi256_ps(match member {
                0 => _mm256_slli_epi32::<16>(pairs),
                _ => _mm256_and_si256(pairs, _mm256_set1_epi32(-0x10000)),
            })
        }
    }
}

impl Simd for Avx2 {
    const ROWS: usize = 2;
    const INT8_ROWS: usize = 2;
    const CHEAP_ROWS: usize = 3;
    const UNPACKS: bool = true;
    type Input = f32;
    /// The inputs, then a mask of the weights to complement.
    type Quad = [[i8; 4]; 2];
    type Sums = [__m256; 4];
    type Counts = [__m256i; 4];

    #[inline(always)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma")]
        fn avx2<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        unsafe { avx2(kernel) }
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
    fn look_up(self, palette: [u8; 16], codes: [u8; LINE]) -> [[u8; LINE]; 2] {
        let codes: [__m256i; 2] = cast(codes);
        let mut entries = [codes; 2];
        for half in 0..2 {
            unsafe {
                let palette = _mm256_broadcastsi128_si256(cast(palette));
                let (low, high) = (codes[half], _mm256_srli_epi16::<4>(codes[half]));
                let mask = _mm256_set1_epi8(15);
                entries[0][half] = _mm256_shuffle_epi8(palette, _mm256_and_si256(low, mask));
                entries[1][half] = _mm256_shuffle_epi8(palette, _mm256_and_si256(high, mask));
            }
        }
        cast(entries)
    }

    #[inline(always)]
    fn join(self, lows: [u8; LINE], highs: [u8; LINE]) -> [Pairs; 2] {
        let [lows, highs]: [[__m256i; 2]; 2] = cast([lows, highs]);
        let mut lines = [lows; 2];
        for half in 0..2 {
            unsafe {
                lines[0][half] = _mm256_unpacklo_epi8(lows[half], highs[half]);
                lines[1][half] = _mm256_unpackhi_epi8(lows[half], highs[half]);
            }
        }
        cast(lines)
    }

    #[inline(always)]
    fn add_pairs<const ROWS: usize>(
        self,
        sums: &mut [Self::Sums; ROWS],
        weights: [&Pairs; 2],
        inputs: [&[f32; 2]; ROWS],
    ) {
        for member in 0..2 {
            for part in 0..4 {
                let weights = self.widen(weights[part / 2], part % 2, member);
                for (sums, inputs) in sums.iter_mut().zip(inputs) {
                    sums[part] = unsafe {
                        _mm256_fmadd_ps(weights, _mm256_set1_ps(inputs[member]), sums[part])
                    };
                }
            }
        }
    }

    /// Two neighbouring products are summed in 16 bits, which they fit if their signs differ. Where
    /// they do not, the second input is negated and its weights complemented.
    #[inline(always)]
    fn quad(mut levels: [i8; 4]) -> (Self::Quad, i32) {
        let (mut mask, mut excess) = ([0; 4], 0);
        for second in [1, 3] {
            mask[second] = !((levels[second - 1] ^ levels[second]) >> 7);
            levels[second] = (levels[second] ^ mask[second]).wrapping_sub(mask[second]);
        }
        for (level, mask) in levels.into_iter().zip(mask) {
            excess += i32::from(level) * (Quads::ZERO + i32::from(mask));
        }
        ([levels, mask], excess)
    }

    #[inline(always)]
    fn counts(self, excess: i32) -> Self::Counts {
        unsafe { [_mm256_set1_epi32(-excess); 4] }
    }

    #[inline(always)]
    fn add_quads<const ROWS: usize>(
        self,
        counts: &mut [Self::Counts; ROWS],
        weights: &[Quads; 2],
        inputs: [&Self::Quad; ROWS],
    ) {
        unsafe {
            let weights = transmute::<&[Quads; 2], &[__m256i; 4]>(weights);
            for (part, &weights) in weights.iter().enumerate() {
                for (counts, &[levels, mask]) in counts.iter_mut().zip(inputs) {
                    let weights = _mm256_xor_si256(weights, _mm256_set1_epi32(cast(mask)));
                    let pairs = _mm256_maddubs_epi16(weights, _mm256_set1_epi32(cast(levels)));
                    let quads = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
                    counts[part] = _mm256_add_epi32(counts[part], quads);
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
        for part in 0..4 {
            unsafe {
                let scale = _mm256_mul_ps(scales[part], _mm256_set1_ps(scale));
                sums[part] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(counts[part]), scale, sums[part]);
            }
        }
    }
}
