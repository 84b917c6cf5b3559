//! Attention of a few queries over one span of the cache, and the merging of such results.

use bytemuck::Zeroable;
use terminator_step::{PAGE_TOKENS, Page};

use super::cache::{Part, Reader};
use super::lookahead::Lookahead;
use super::slab::{PACKED, PLAIN};
use crate::lanes;
use crate::simd::{PANEL, Prefetch, Simd, rolled};

/// Spans start at multiples of this, so a query's result never depends on how work was shared out.
pub const SPAN_TOKENS: usize = 256;

/// Some consecutive pages of one KV head.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub pages: &'a [Page],
    pub head: usize,
}

/// A *partial* is a query's result over some tokens, not yet divided by the sum of their weights:
/// the padded head, then that sum, then the score that has weight 1.
pub const fn partial_len(head_dim: usize) -> usize {
    head_dim.next_multiple_of(PANEL) + PARTIAL_TAIL
}

/// A cache line.
const PARTIAL_TAIL: usize = 16;

#[inline(always)]
pub fn merge(total: &mut [f32], partial: &[f32]) {
    let peak = total.len() - PARTIAL_TAIL + 1;
    let highest = total[peak].max(partial[peak]);
    let (kept, added) = (lanes::exp(total[peak] - highest), lanes::exp(partial[peak] - highest));
    for (total, partial) in total.iter_mut().zip(partial) {
        *total = *total * kept + partial * added;
    }
    total[peak] = highest;
}

#[inline(always)]
pub fn finish(total: &[f32], out: &mut [f32]) {
    let inverse = 1.0 / total[total.len() - PARTIAL_TAIL];
    for (out, total) in out.iter_mut().zip(total) {
        *out = total * inverse;
    }
}

/// The passes that bands of queries make over a span.
pub struct Pass<'a> {
    pub cache: Reader<'a>,
    pub span: Span<'a>,
    pub ahead: Lookahead<'a>,
    /// Multiplies the scores.
    pub scale: f32,
}

impl Pass<'_> {
    /// `queries` is `[head_dim / PANEL, ROWS]`, and each sees the span's first `visible` tokens,
    /// the last of them the most. A query that sees none gets a partial with no meaning.
    #[inline(always)]
    pub fn attend<S: Simd, const ROWS: usize>(
        &mut self,
        simd: S,
        queries: &[[S::Input; PANEL]],
        visible: [usize; ROWS],
        partials: &mut [f32],
    ) {
        let pages = &self.span.pages[..visible[ROWS - 1].div_ceil(PAGE_TOKENS)];
        let (tokens, len) = (visible[ROWS - 1].next_multiple_of(PANEL), partials.len() / ROWS);
        let mut scores = [[0.0; SPAN_TOKENS]; ROWS];
        if S::PACKS_CACHE {
            self.score::<S, ROWS, PACKED>(simd, queries.as_chunks().0, pages, &mut scores);
        } else {
            self.score::<S, ROWS, PLAIN>(simd, queries.as_chunks().0, pages, &mut scores);
        }
        let [key_scales, value_scales] = self.scales(pages);

        let mut weights = [[S::Input::zeroed(); SPAN_TOKENS]; ROWS];
        partials.fill(0.0);
        for (row, partial) in partials.chunks_exact_mut(len).enumerate() {
            let scores = &mut scores[row][..tokens];
            scores.iter_mut().zip(&key_scales).for_each(|(score, scale)| *score *= scale);
            scores[visible[row]..].fill(f32::NEG_INFINITY);
            let highest = lanes::highest(scores);
            let mut totals = [0.0; PANEL];
            let weights = weights[row].as_chunks_mut::<PANEL>().0;
            let scores =
                scores.as_chunks::<PANEL>().0.iter().zip(value_scales.as_chunks::<PANEL>().0);
            for ((scores, scales), weights) in scores.zip(weights) {
                // Keeps memory busy, and in all asks for about what the L1 cache has room for.
                self.ahead.during(
                    #[inline(always)]
                    |prefetch| (0..6_usize.div_ceil(ROWS)).for_each(|_| prefetch.two_lines()),
                );
                for lane in 0..PANEL {
                    let weight =
                        lanes::exp_by((scores[lane] - highest) * self.scale, S::multiply_add);
                    weights[lane] = S::input(weight * scales[lane]);
                    totals[lane] += weight;
                }
            }
            partial[len - PARTIAL_TAIL] = lanes::sum(&totals, |total| total);
            partial[len - PARTIAL_TAIL + 1] = highest * self.scale;
        }
        if S::PACKS_CACHE {
            self.mix::<S, ROWS, PACKED>(simd, &weights, pages, partials);
        } else {
            self.mix::<S, ROWS, PLAIN>(simd, &weights, pages, partials);
        }
    }

    /// Those of each token's key, and of its value.
    #[inline(always)]
    fn scales(&self, pages: &[Page]) -> [[f32; SPAN_TOKENS]; 2] {
        let mut scales = [[0.0; SPAN_TOKENS]; 2];
        for (index, &page) in (0..SPAN_TOKENS / PAGE_TOKENS).zip(pages) {
            let line: &[u32; PAGE_TOKENS] =
                bytemuck::cast_ref(self.cache.scales(page, self.span.head));
            for (token, pair) in (index * PAGE_TOKENS..).zip(line) {
                scales[0][token] = f32::from_bits(pair << 16);
                scales[1][token] = f32::from_bits(pair & 0xffff_0000);
            }
        }
        scales
    }

    #[inline(always)]
    fn score<S: Simd, const ROWS: usize, const ROOM: usize>(
        &mut self,
        simd: S,
        queries: &[[[S::Input; PANEL]; ROWS]],
        pages: &[Page],
        scores: &mut [[f32; SPAN_TOKENS]; ROWS],
    ) {
        for (index, pair) in pages.chunks(2).enumerate() {
            let low = self.cache.slabs::<ROOM>(pair[0], self.span.head, Part::Keys);
            let high = self.cache.slabs::<ROOM>(pair[pair.len() - 1], self.span.head, Part::Keys);
            for &page in pair {
                Prefetch::new(self.cache.scales(page, self.span.head), 1).line();
            }
            let mut sums = [simd.zeros(); ROWS];
            for ((low, high), queries) in low.iter().zip(high).zip(queries) {
                self.ahead.during(
                    #[inline(always)]
                    |prefetch| {
                        for quartet in rolled::<4>() {
                            for line in 0..4 {
                                if line < ROOM {
                                    prefetch.two_lines();
                                }
                                let keys = [low[quartet].line(line), high[quartet].line(line)];
                                let pair = 4 * quartet + line;
                                let inputs =
                                    queries.each_ref().map(|query| &query.as_chunks().0[pair]);
                                simd.add_pairs(&mut sums, keys.each_ref(), inputs);
                            }
                        }
                    },
                );
            }
            for row in 0..ROWS {
                scores[row].as_chunks_mut().0[index] = simd.values(sums[row]);
            }
        }
    }

    /// Adds the weighted values to the partials, two pages at a time so that memory is read in order.
    #[inline(always)]
    fn mix<S: Simd, const ROWS: usize, const ROOM: usize>(
        &mut self,
        simd: S,
        weights: &[[S::Input; SPAN_TOKENS]; ROWS],
        pages: &[Page],
        partials: &mut [f32],
    ) {
        let len = partials.len() / ROWS;
        for (index, pair) in pages.chunks(2).enumerate() {
            for panel in 0..len / PANEL {
                let mut sums = [simd.zeros(); ROWS];
                for row in 0..ROWS {
                    sums[row] = simd.sums(partials[row * len..].as_chunks().0[panel]);
                }
                for (index, &page) in (2 * index..SPAN_TOKENS / PAGE_TOKENS).zip(pair) {
                    let values =
                        &self.cache.slabs::<ROOM>(page, self.span.head, Part::Values)[panel];
                    self.ahead.during(
                        #[inline(always)]
                        |prefetch| {
                            for quartet in rolled::<4>() {
                                (0..ROOM).for_each(|_| prefetch.line());
                                for half in rolled::<2>() {
                                    let values = [
                                        values[quartet].line(2 * half),
                                        values[quartet].line(2 * half + 1),
                                    ];
                                    let pair = index * (PAGE_TOKENS / 2) + 2 * quartet + half;
                                    let inputs =
                                        weights.each_ref().map(|row| &row.as_chunks().0[pair]);
                                    simd.add_pairs(&mut sums, values.each_ref(), inputs);
                                }
                            }
                        },
                    );
                }
                for row in 0..ROWS {
                    partials[row * len..].as_chunks_mut().0[panel] = simd.values(sums[row]);
                }
            }
        }
    }
}
