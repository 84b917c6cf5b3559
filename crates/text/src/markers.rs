//! The tokens that set a thought or a tool call apart, as a tokenizer has them.

use terminator_exit::CUE;
use terminator_step::Token;

use crate::{Error, Tokenizer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThoughtMarkers {
    pub open: Token,
    pub close: Token,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallStyle {
    /// `<tool_call>{"name": "f", "arguments": {...}}</tool_call>`
    Qwen { open: Token, close: Token },
    /// `[TOOL_CALLS]f[ARGS]{...}`
    Ministral { open: Token, arguments: Token },
}

pub(crate) const ARGUMENTS_MARKER: &str = "[ARGS]";

impl ThoughtMarkers {
    /// A tokenizer may have both families' markers, and then the template's family decides.
    pub(crate) fn find(tokenizer: &Tokenizer, is_ministral: bool) -> Option<Self> {
        let qwen = pair(tokenizer, "<think>", "</think>").filter(|_| !is_ministral);
        let (open, close) = qwen.or(pair(tokenizer, "[THINK]", "[/THINK]"))?;
        Some(Self { open, close })
    }
}

impl CallStyle {
    pub fn find(tokenizer: &Tokenizer, is_ministral: bool) -> Option<Self> {
        let qwen = pair(tokenizer, "<tool_call>", "</tool_call>").filter(|_| !is_ministral);
        let qwen = qwen.map(|(open, close)| Self::Qwen { open, close });
        let ministral = pair(tokenizer, "[TOOL_CALLS]", ARGUMENTS_MARKER);
        qwen.or(ministral.map(|(open, arguments)| Self::Ministral { open, arguments }))
    }

    pub fn uses(self, token: Token) -> bool {
        let (Self::Qwen { open, close: other } | Self::Ministral { open, arguments: other }) = self;
        token == open || token == other
    }
}

/// The tokens that begin a trial. Where the box's brace is a token of its own it is left to the
/// model, which may want one that holds the start of the answer too, such as `{-`.
pub(crate) fn cue(tokenizer: &Tokenizer) -> Result<Vec<Token>, Error> {
    let mut cue = tokenizer.encode(CUE, false)?;
    cue.pop_if(|last| tokenizer.bytes(*last) == b"{");
    Ok(cue)
}

fn pair(tokenizer: &Tokenizer, first: &str, second: &str) -> Option<(Token, Token)> {
    tokenizer.token(first).zip(tokenizer.token(second))
}
