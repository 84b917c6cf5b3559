//! Prefetching along a page table.

use std::ptr::null;

use super::cache::{Part, Reader};
use super::span::Span;
use crate::simd::{Pairs, Prefetch};

/// How far ahead a single pass asks, in pages' keys or values. This much fits in the L1 cache.
const LEAD: usize = 2;

/// Asks for what a thread will read, in that order: its span's keys and values, then the next span's.
pub struct Lookahead<'a> {
    cache: Reader<'a>,
    spans: [Span<'a>; 2],
    /// The index, in that order, of the run of slabs to ask for after this one.
    next: usize,
    /// The end of this one.
    end: *const u8,
    prefetch: Prefetch,
}

impl<'a> Lookahead<'a> {
    /// Stays just ahead of a pass over the first span.
    pub fn near(cache: Reader<'a>, spans: [Span<'a>; 2]) -> Self {
        let prefetch = Prefetch::new::<Pairs>(null(), 1);
        Self { cache, spans, next: LEAD, end: null(), prefetch }
    }

    /// Fetches the second span during `passes` over the first.
    pub fn far(cache: Reader<'a>, spans: [Span<'a>; 2], passes: usize) -> Self {
        let prefetch = Prefetch::new::<Pairs>(null(), passes);
        Self { next: 2 * spans[0].pages.len(), prefetch, ..Self::near(cache, spans) }
    }

    /// Lends the cursor to `read`, which reads a slab or two.
    #[inline(always)]
    pub fn during(&mut self, read: impl FnOnce(&mut Prefetch)) {
        if self.prefetch.address >= self.end {
            if let Some(lines) = self.run(self.next) {
                let lines = lines.as_ptr_range();
                (self.prefetch.address, self.end) = (lines.start.cast(), lines.end.cast());
                self.next += 1;
            } else {
                // What lies beyond is another head's, and fetching it would cost bandwidth.
                self.prefetch = Prefetch::still(self.spans[0].pages.as_ptr().cast());
                self.end = self.prefetch.address.wrapping_add(1);
            }
        }
        // A copy stays in registers.
        let mut prefetch = self.prefetch;
        read(&mut prefetch);
        self.prefetch = prefetch;
    }

    #[inline(always)]
    fn run(&self, mut index: usize) -> Option<&'a [Pairs]> {
        for span in &self.spans {
            for part in [Part::Keys, Part::Values] {
                match span.pages.get(index) {
                    Some(&page) => return Some(self.cache.lines(page, span.head, part)),
                    None => index -= span.pages.len(),
                }
            }
        }
        None
    }
}
