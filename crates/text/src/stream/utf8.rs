//! Bytes to text, a token at a time.

use terminator_engine::unfinished_bytes;

/// The pieces that it returns, joined, equal `String::from_utf8_lossy` of all the bytes.
#[derive(Default)]
pub struct Utf8 {
    /// The start of an unfinished character.
    pending: Vec<u8>,
}

impl Utf8 {
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.pending.extend_from_slice(bytes);
        let end = self.pending.len() - unfinished_bytes(&self.pending);
        String::from_utf8_lossy(self.pending.drain(..end).as_slice()).into_owned()
    }

    pub fn flush(&mut self) -> String {
        String::from_utf8_lossy(self.pending.drain(..).as_slice()).into_owned()
    }
}
