//! Activations.

use anyhow::Result;

use crate::memory::{Buffer, Spares};
use crate::simd::PANEL;

/// f32 `[count, width]`. Zeros pad each row to whole panels, so no product has a ragged edge.
pub struct Rows {
    pub(crate) values: Buffer<f32>,
    pub(crate) count: usize,
    pub(crate) width: usize,
    pub(crate) stride: usize,
}

impl Rows {
    /// Only the padding is set.
    pub(crate) fn new(spares: &Spares, count: usize, width: usize) -> Result<Self> {
        // An odd number, or a band's rows would crowd into one set of the L1 cache.
        let stride = (width.div_ceil(PANEL) | 1) * PANEL;
        let mut values = spares.take(count * stride)?;
        values.chunks_exact_mut(stride).for_each(|row| row[width..].fill(0.0));
        Ok(Self { values, count, width, stride })
    }

    #[inline(always)]
    pub(crate) fn row(&self, index: usize) -> &[f32] {
        &self.padded(index)[..self.width]
    }

    #[inline(always)]
    pub(crate) fn padded(&self, index: usize) -> &[f32] {
        &self.values[index * self.stride..][..self.stride]
    }
}
