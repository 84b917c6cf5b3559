//! One layer's keys and values in bf16, laid out as the weights of attention's two products.
//!
//! For each page and KV head, with `head_dim` padded to whole panels:
//! - keys `[head_dim / 2, 16 tokens, 2 dimensions]`: a line scores one pair of dimensions for the page;
//! - values `[head_dim / 32, 8 pairs of tokens, 32 dimensions, 2 tokens]`.
//!
//! Every value is finite, so that a stale or future token drops out with a weight of zero.

use anyhow::{Context, Result};
use bytemuck::cast_mut;
use half::bf16;
use terminator_ops::Geometry;
use terminator_step::{PAGE_TOKENS, Page};

use crate::lanes;
use crate::memory::{Disjoint, Memory};
use crate::simd::{PANEL, Pairs};

const _: () = assert!(PAGE_TOKENS * 2 == PANEL);

/// More would be faster to read, but a model's first token would touch more than a huge page a layer.
const SHELF_PAGES: usize = 32;

/// [`PANEL`] dimensions of a page's keys, or of its values.
pub type Slab = [Pairs; PAGE_TOKENS];

/// Address space for every page; memory only for those that have been written.
pub struct Cache {
    slabs: Memory,
    pub(crate) pages: usize,
    layout: Layout,
}

#[derive(Clone, Copy)]
struct Layout {
    kv_heads: usize,
    /// Slabs in one head's keys.
    depth: usize,
}

#[derive(Clone, Copy)]
pub enum Part {
    Keys,
    Values,
}

impl Layout {
    /// `[shelf, head, part, page of the shelf, depth]`: consecutive pages are read as one stream.
    #[inline(always)]
    fn first_slab(self, page: usize, head: usize, part: Part) -> usize {
        let run = (page / SHELF_PAGES * self.kv_heads + head) * 2 + part as usize;
        (run * SHELF_PAGES + page % SHELF_PAGES) * self.depth
    }
}

impl Cache {
    pub(crate) fn new(geometry: &Geometry, pages: usize) -> Result<Self> {
        let layout =
            Layout { kv_heads: geometry.kv_heads, depth: geometry.head_dim.div_ceil(PANEL) };
        let shelf = SHELF_PAGES * layout.kv_heads * 2 * layout.depth;
        let slabs = pages.div_ceil(SHELF_PAGES).checked_mul(shelf);
        let slabs = slabs.context("the KV cache is too large")?;
        Ok(Self { slabs: Memory::new::<Slab>(slabs)?, pages, layout })
    }

    pub(super) fn reader(&self) -> Reader<'_> {
        Reader { slabs: self.slabs.view(), layout: self.layout }
    }

    pub(super) fn writer(&mut self) -> Writer<'_> {
        Writer { slabs: Disjoint::new(self.slabs.view_mut()), layout: self.layout }
    }
}

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    slabs: &'a [Slab],
    layout: Layout,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn slabs(self, page: Page, head: usize, part: Part) -> &'a [Slab] {
        &self.slabs[self.layout.first_slab(page as usize, head, part)..][..self.layout.depth]
    }
}

pub struct Writer<'a> {
    slabs: Disjoint<'a, Slab>,
    layout: Layout,
}

impl<'a> Writer<'a> {
    /// # Safety
    /// No other thread may have this head of this page.
    #[inline(always)]
    pub unsafe fn page(&self, page: usize, head: usize) -> PageMut<'a> {
        let slabs = |part| {
            let first = self.layout.first_slab(page, head, part);
            unsafe { self.slabs.part(first..first + self.layout.depth) }
        };
        PageMut { keys: slabs(Part::Keys), values: slabs(Part::Values) }
    }
}

/// One KV head of one page.
pub struct PageMut<'a> {
    keys: &'a mut [Slab],
    values: &'a mut [Slab],
}

impl PageMut<'_> {
    /// A value that is not finite is stored as a key that is not, which spoils the same results.
    #[inline(always)]
    pub fn write(&mut self, token: usize, key: &mut [f32], value: &mut [f32]) {
        if !lanes::narrow(lanes::magnitude(value)).is_finite() {
            key.fill(f32::NAN);
            value.fill(0.0);
        }
        for (slab, key) in self.keys.iter_mut().zip(key.chunks(PANEL)) {
            for (line, pair) in slab.iter_mut().zip(narrow_panel(key).as_chunks().0) {
                line.0[token] = *pair;
            }
        }
        let shift = token % 2 * 16;
        for (slab, value) in self.values.iter_mut().zip(value.chunks(PANEL)) {
            let pairs: &mut [u32; PANEL] = cast_mut(&mut slab.as_chunks_mut::<2>().0[token / 2]);
            for (pair, number) in pairs.iter_mut().zip(narrow_panel(value)) {
                *pair = *pair & !(0xffff << shift) | u32::from(number.to_bits()) << shift;
            }
        }
    }
}

#[inline(always)]
fn narrow_panel(values: &[f32]) -> [bf16; PANEL] {
    let mut numbers = [bf16::ZERO; PANEL];
    for (number, value) in numbers.iter_mut().zip(lanes::padded::<_, PANEL>(values)) {
        *number = lanes::narrow(value);
    }
    numbers
}
