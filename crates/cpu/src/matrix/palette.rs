//! bf16 weights in 12 bits each, with nothing lost. Decoding waits for memory, so it gains that quarter.
//!
//! A weight's high byte is its sign and most of its exponent, and a tile seldom has more than 16
//! different ones. So it lists them in a palette, and half a byte picks each weight's.

use std::sync::{Mutex, PoisonError};

use bytemuck::{Pod, Zeroable, cast, cast_mut};
use half::bf16;

use super::tile::{DEPTH, HALF, Spill, Tile};
use crate::lanes;
use crate::simd::{self, LINE, PANEL, Pairs, Prefetch, Simd};

const QUADS: usize = DEPTH / 4;
/// No palette starts like this.
const SPILLS: u64 = 0;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PaletteTile {
    /// In rising order, or else [`SPILLS`] and the index of the tile's spill.
    palette: [u8; 16],
    quads: [Quad; QUADS],
}

/// Two pairs of inputs of every output, each in the order of [`Simd::join`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Quad {
    /// In a tile that spills, the first pair's high bytes themselves. The second's are in the spill.
    codes: [u8; LINE],
    lows: [[u8; LINE]; 2],
}

impl PaletteTile {
    #[inline(always)]
    fn spill<'a>(&self, spills: &'a [Spill]) -> Option<&'a Spill> {
        let [mark, index]: [u64; 2] = cast(self.palette);
        (mark == SPILLS).then(|| &spills[index as usize])
    }

    /// Calls `visit(pair, weights)` for each pair of inputs in turn.
    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, spills: &[Spill], mut visit: impl FnMut(usize, [Pairs; 2])) {
        let spill = self.spill(spills);
        for quad in simd::rolled::<QUADS>() {
            let Quad { codes, lows } = &self.quads[quad];
            let highs = match spill {
                None => simd.look_up(self.palette, *codes),
                Some(spill) => [*codes, spill[quad]],
            };
            visit(2 * quad, simd.join(lows[0], highs[0]));
            visit(2 * quad + 1, simd.join(lows[1], highs[1]));
        }
    }
}

/// Where an output's pair lies among a quad's bytes. The two lines take four outputs in turn.
#[inline(always)]
fn place(output: usize) -> usize {
    output % HALF / 4 * 8 + output / HALF * 4 + output % 4
}

/// The low bytes and the high ones, each as `[quad, pair, byte]`.
#[inline(always)]
fn split(weights: &[[bf16; DEPTH]; PANEL]) -> [[[[u8; LINE]; 2]; QUADS]; 2] {
    let mut pairs = [[[bf16::ZERO; 2]; PANEL]; DEPTH / 2];
    for (output, weights) in weights.iter().enumerate() {
        for (pairs, &pair) in pairs.iter_mut().zip(weights.as_chunks().0) {
            pairs[place(output)] = pair;
        }
    }
    let mut bytes = [[[[0; LINE]; 2]; QUADS]; 2];
    let [lows, highs]: &mut [[u8; PANEL * DEPTH]; 2] = cast_mut(&mut bytes);
    for ((low, high), weight) in lows.iter_mut().zip(highs).zip(pairs.as_flattened().as_flattened())
    {
        [*low, *high] = weight.to_le_bytes();
    }
    bytes
}

/// The different `bytes` in rising order, if there are few enough. The highest byte fills the rest.
#[inline(always)]
fn palette_of(bytes: &[u8]) -> Option<[u8; 16]> {
    let mut is_used = [false; 256];
    bytes.iter().for_each(|&byte| is_used[usize::from(byte)] = true);
    let mut palette = [u8::MAX; 16];
    for (code, byte) in (0..=u8::MAX).filter(|&byte| is_used[usize::from(byte)]).enumerate() {
        *palette.get_mut(code)? = byte;
    }
    Some(palette)
}

impl Tile for PaletteTile {
    const IS_INT8: bool = false;
    type Inputs<S: Simd> = [S::Input; DEPTH];

    #[inline(always)]
    fn new(weights: &[[bf16; DEPTH]; PANEL], spills: &Mutex<Vec<Spill>>) -> Self {
        let [lows, highs] = split(weights);
        let mut quads =
            std::array::from_fn(|quad| Quad { codes: highs[quad][0], lows: lows[quad] });
        let Some(palette) = palette_of(highs.as_flattened().as_flattened()) else {
            let mut spills = spills.lock().unwrap_or_else(PoisonError::into_inner);
            spills.push(highs.map(|[_, second]| second));
            return Self { palette: cast([SPILLS, spills.len() as u64 - 1]), quads };
        };
        for (quad, [firsts, seconds]) in quads.iter_mut().zip(&highs) {
            // A byte's code is the number of entries below it.
            let mut codes = [0; LINE];
            for entry in simd::rolled::<16>().map(|code| palette[code]) {
                for (code, (&first, &second)) in codes.iter_mut().zip(firsts.iter().zip(seconds)) {
                    *code += u8::from(entry < first) + 16 * u8::from(entry < second);
                }
            }
            quad.codes = codes;
        }
        Self { palette, quads }
    }

    fn weights(&self, output: usize, spills: &[Spill]) -> [f32; DEPTH] {
        let spill = self.spill(spills);
        std::array::from_fn(|input| {
            let (quad, pair, at) = (input / 4, input / 2 % 2, 2 * place(output) + input % 2);
            let Quad { codes, lows } = &self.quads[quad];
            let high = match spill {
                None => self.palette[usize::from(codes[at] >> (4 * pair) & 15)],
                Some(spill) => [codes, &spill[quad]][pair][at],
            };
            lanes::widen(bf16::from_le_bytes([lows[pair][at], high]))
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
        spills: &[Spill],
        sums: &mut [S::Sums; ROWS],
        inputs: &[Self::Inputs<S>; ROWS],
        prefetch: &mut Prefetch,
    ) {
        prefetch.line();
        self.unpack(
            simd,
            spills,
            #[inline(always)]
            |pair, weights| {
                if pair % 2 == 0 {
                    prefetch.two_lines()
                } else {
                    prefetch.line()
                }
                let inputs = inputs.each_ref().map(|row| &row.as_chunks().0[pair]);
                simd.add_pairs(sums, weights.each_ref(), inputs);
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use terminator_step::mix;

    use super::*;
    use crate::InstructionSet;
    use crate::simd::with_simd;

    #[test]
    fn every_set_unpacks_the_same_bits_from_a_palette_or_a_spill() {
        let spills = Mutex::new(Vec::new());
        for (seed, different) in (0..).zip([1, 1, 2, 15, 16, 17, 17, 256].repeat(4)) {
            let weight = |index: usize| {
                let [low, high, ..] = mix(mix(seed) ^ index as u64).to_le_bytes();
                let high = (u64::from(high) % different * 37 + seed * 255) as u8;
                bf16::from_le_bytes([low, high])
            };
            let weights = from_fn(|output| from_fn(|input| weight(output * DEPTH + input)));
            let before = spills.lock().unwrap().len();
            let tile = PaletteTile::new(&weights, &spills);
            let spills = spills.lock().unwrap();
            assert_eq!(spills.len() - before, usize::from(different > 16));
            for (output, weights) in weights.iter().enumerate() {
                let row = tile.weights(output, &spills).map(f32::to_bits);
                assert_eq!(row, weights.map(|weight| u32::from(weight.to_bits()) << 16));
            }
            for set in InstructionSet::available() {
                let mut unpacked = [[bf16::ZERO; DEPTH]; PANEL];
                with_simd!(set, simd => tile.unpack(simd, &spills, |pair, lines| {
                    for (row, weights) in unpacked.iter_mut().zip(lines.iter().flat_map(|line| line.0)) {
                        row.as_chunks_mut().0[pair] = weights;
                    }
                }));
                let bits =
                    |weights: [[bf16; DEPTH]; PANEL]| weights.map(|row| row.map(bf16::to_bits));
                assert_eq!(bits(unpacked), bits(weights), "{set}, {different} high bytes");
            }
        }
    }
}
