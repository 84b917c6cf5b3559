//! Which kind of tile a matrix is made of.

use terminator_ops::Precision;

use super::tile::DEPTH;
use crate::simd::PANEL;

#[derive(Clone, Copy)]
pub enum Format {
    Plain,
    Palette,
    Int8,
}

/// Evaluates `$body` with `$tile` as the tile of a [`Format`].
macro_rules! with_tile {
    ($format:expr, $tile:ident => $body:expr) => {
        match $format {
            Format::Plain => {
                type $tile = $crate::matrix::plain::PlainTile;
                $body
            }
            Format::Palette => {
                type $tile = $crate::matrix::palette::PaletteTile;
                $body
            }
            Format::Int8 => {
                type $tile = $crate::matrix::int8::Int8Tile;
                $body
            }
        }
    };
}
pub(super) use with_tile;

impl Format {
    /// `unpacks` is [`crate::simd::Simd::UNPACKS`].
    pub fn new(precision: Precision, unpacks: bool) -> Self {
        match precision {
            Precision::Bf16 if unpacks => Self::Palette,
            Precision::Bf16 => Self::Plain,
            Precision::Int8 | Precision::Fp8 => Self::Int8,
        }
    }
}

/// The memory of a matrix, but for its rare spills.
pub fn matrix_bytes<const UNPACKS: bool>(
    rows: usize,
    columns: usize,
    precision: Precision,
) -> usize {
    let tile = with_tile!(Format::new(precision, UNPACKS), T => size_of::<T>());
    rows.div_ceil(PANEL) * columns.div_ceil(DEPTH) * tile
}
