//! Tokens as bytes, so that a cut can wait for the end of a character.

use terminator_step::Token;

pub trait Spelling: Send + Sync {
    /// Empty for a token that the tokenizer does not have.
    fn bytes(&self, token: Token) -> &[u8];
}

/// How many of the last bytes begin a character. Those that nothing could make valid do not count.
pub fn unfinished_bytes(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let may_go_on = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    if may_go_on { tail.len() } else { 0 }
}
