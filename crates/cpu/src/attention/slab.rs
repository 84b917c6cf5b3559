//! Keys and values in 16 bits each, or in 12. Decoding waits for memory, so it gains that quarter.
//!
//! A token's head is divided by a power of two that brings its largest number to between 1 and 2.
//! Sixteen exponents then reach down to 2⁻¹⁵, and every number above that keeps all the bits of its
//! bf16. One below it is raised to it, which errs 128 times less than rounding the largest may.

use bytemuck::{Pod, Zeroable, cast};
use half::bf16;

use crate::lanes;
use crate::simd::{PANEL, Pairs};

const SIGN: u16 = 0x8000;
/// 2⁻¹⁵, and the top four bits of the exponent of every number from there up to 2.
const LEAST: u16 = 0x3800;
/// Where those four are.
const SPARE: u16 = 0x7800;
/// Just under 2. Only a head whose scale is zero or not finite would pass it.
const MOST: u16 = 0x3fff;

/// [`PANEL`] dimensions of a page's keys, or of its values: sixteen lines.
pub type Slab<const ROOM: usize> = [Quartet<ROOM>; 4];

pub const PLAIN: usize = 4;
/// The spare bits of three lines hold the fourth.
pub const PACKED: usize = 3;

/// Four lines of finite numbers, in the room of [`PLAIN`] or [`PACKED`] lines.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Quartet<const ROOM: usize>([[u32; PANEL / 2]; ROOM]);

// SAFETY: it is an array of integers.
unsafe impl<const ROOM: usize> Zeroable for Quartet<ROOM> {}
// SAFETY: the same.
unsafe impl<const ROOM: usize> Pod for Quartet<ROOM> {}

/// A mask for each number of a pair.
#[inline(always)]
const fn both(mask: u16) -> u32 {
    mask as u32 * 0x1_0001
}

impl<const ROOM: usize> Quartet<ROOM> {
    #[inline(always)]
    pub fn line(&self, index: usize) -> Pairs {
        let mut line = [0; PANEL / 2];
        for (lane, pair) in line.iter_mut().enumerate() {
            *pair = self.pair(index, lane);
        }
        cast(line)
    }

    #[inline(always)]
    fn pair(&self, line: usize, lane: usize) -> u32 {
        let [a, b, c] = self.0.as_slice() else { return self.0[line][lane] };
        let kept = if line < 3 {
            self.0[line][lane]
        } else {
            a[lane] >> 11 & both(0xf)
                | b[lane] >> 7 & both(0xf0)
                | c[lane] >> 3 & both(0x700)
                | c[lane] << 1 & both(SIGN)
        };
        kept & both(!SPARE) | both(LEAST)
    }

    /// One lane of each line.
    #[inline(always)]
    pub fn set_pairs(&mut self, lane: usize, pairs: [u32; 4]) {
        if ROOM == PLAIN {
            return self.0.iter_mut().zip(pairs).for_each(|(line, pair)| line[lane] = pair);
        }
        let [a, b, c, d] = pairs;
        let host = |pair: u32, guest: u32| pair & both(!SPARE) | guest & both(SPARE);
        self.0[0][lane] = host(a, d << 11);
        self.0[1][lane] = host(b, d << 7);
        self.0[2][lane] = host(c, d << 3 & both(LEAST) | (d & both(SIGN)) >> 1);
    }
}

/// What to divide a head by. It is not finite if one of its numbers, as a bf16, is not.
#[inline(always)]
pub fn scale_of(head: &[f32]) -> bf16 {
    const EXPONENT: u16 = 0x7f80;
    bf16::from_bits(lanes::narrow(lanes::magnitude(head)).to_bits() & EXPONENT)
}

/// Up to [`PANEL`] numbers of a head, over its scale.
#[inline(always)]
pub fn scaled(numbers: &[f32], scale: bf16) -> [bf16; PANEL] {
    let inverse = 1.0 / lanes::widen(scale);
    let mut scaled = [0; PANEL];
    for (scaled, number) in scaled.iter_mut().zip(lanes::padded::<_, PANEL>(numbers)) {
        let bits = lanes::narrow(number * inverse).to_bits();
        *scaled = (bits & !SIGN).clamp(LEAST, MOST) | bits & SIGN;
    }
    cast(scaled)
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use terminator_step::mix;

    use super::*;

    #[test]
    fn a_head_comes_back_as_its_bf16_but_for_numbers_far_below_its_largest() {
        round_trips::<PLAIN>();
        round_trips::<PACKED>();
    }

    fn round_trips<const ROOM: usize>() {
        for seed in 0..2000 {
            let size = 2f32.powi(seed as i32 % 200 - 90);
            let head: [f32; PANEL] = from_fn(|index| {
                let bits = mix(mix(seed) ^ index as u64);
                f32::from(bits as i16) / (1u32 << ((bits >> 32) % 22)) as f32 * size
            });
            let (scale, largest) = (scale_of(&head), lanes::magnitude(&head));
            let lane = seed as usize % (PANEL / 2);
            let pairs: [[u32; 4]; 4] = cast(scaled(&head, scale));
            for (pairs, numbers) in pairs.into_iter().zip(head.chunks(8)) {
                let mut quartet = Quartet([[mix(seed) as u32; PANEL / 2]; ROOM]);
                quartet.set_pairs(lane, pairs);
                let stored = (0..4).flat_map(|line| quartet.line(line).0[lane]);
                for (stored, &number) in stored.zip(numbers) {
                    let stored = stored.to_f32() * scale.to_f32();
                    let least = bf16::from_f32(largest).to_f32() / 32_768.0;
                    if number.abs() >= least {
                        assert_eq!(stored, bf16::from_f32(number).to_f32(), "seed {seed}");
                    } else {
                        assert!((stored - number).abs() <= least, "seed {seed}");
                    }
                }
            }
        }
    }
}
