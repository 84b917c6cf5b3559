//! The chunks of one pass, seen as the rows of one matrix.

use terminator_step::{Chunk, PAGE_TOKENS, STASH_ROWS, Token};

/// Which sequence of operations a pass runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    Decoder,
    Probe,
    /// The decoder's layers alone, for their output. A probe is trained on that.
    States,
    /// Reads back what the decoder's pass stashed after this layer.
    Tap(usize),
}

/// The largest pass, for a backend that sets its memory aside beforehand.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub rows: usize,
    pub outputs: usize,
    pub vocabulary: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub pass: Pass,
    pub chunks: &'a [Chunk<'a>],
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub token: Token,
    pub position: usize,
    /// Where its key and value go: `page * PAGE_TOKENS + offset`.
    pub slot: usize,
    /// Its row of the stash. No two rows of a batch have the same.
    pub stash: Option<usize>,
    pub is_output: bool,
}

impl Batch<'_> {
    /// Chunk after chunk.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        self.chunks.iter().flat_map(|chunk| {
            let end = chunk.cached + chunk.tokens.len();
            chunk.tokens.iter().zip(chunk.cached..).map(move |(&token, position)| Row {
                token,
                position,
                slot: chunk.pages[position / PAGE_TOKENS] as usize * PAGE_TOKENS
                    + position % PAGE_TOKENS,
                stash: (chunk.stash.filter(|_| end - position <= STASH_ROWS))
                    .map(|stash| stash * STASH_ROWS + position % STASH_ROWS),
                is_output: end - position <= chunk.outputs,
            })
        })
    }

    pub fn row_count(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.tokens.len()).sum()
    }

    /// The indices of the rows that produce logits.
    pub fn outputs(&self) -> impl Iterator<Item = usize> {
        self.rows().enumerate().filter(|(_, row)| row.is_output).map(|(index, _)| index)
    }

    pub fn output_count(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.outputs).sum()
    }
}
