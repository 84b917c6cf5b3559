//! One line of an engine benchmark, as `--case` spells it.

use clap::{CommandFactory, Parser, ValueEnum};
use terminator_load::values::up_to;

#[derive(Clone, PartialEq, Parser)]
#[command(no_binary_name = true, disable_help_flag = true, name = "--case")]
pub struct Case {
    pub kind: Kind,

    /// Tokens in each prompt, which for `decode` is the depth; `replay` has its own
    #[arg(long, default_value = "512", value_parser = up_to(1 << 24))]
    pub prompt: usize,

    /// Tokens that each stream generates [default: 128, or all that `replay` keeps of a trace]
    #[arg(long, value_parser = up_to(1 << 24))]
    pub tokens: Option<usize>,

    /// Requests that run at once
    #[arg(long, default_value = "1", value_parser = up_to(1024))]
    pub streams: usize,

    /// Outside `replay` the text is noise, so this shows what failing drafts cost
    #[arg(long, value_enum, default_value = "off")]
    pub speculation: Speculation,

    /// Do not score the tokens, though the model has a probe
    #[arg(long)]
    pub no_probe: bool,

    /// Take the best token, instead of sampling with temperature 0.6, top-k 20 and top-p 0.95
    #[arg(long)]
    pub greedy: bool,

    /// Ask for this many top log-probabilities
    #[arg(long, value_name = "N")]
    pub logprobs: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    /// Prompt tokens a second
    Prefill,
    /// Generated tokens a second, once every prompt is in the cache
    Decode,
    /// Generated tokens a second, with the time for the prompts included
    Batch,
    /// Like `decode`, but the thoughts of --traces decide which drafts are accepted
    Replay,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Speculation {
    Off,
    /// From the request's own text
    On,
    /// From its own text and a draft table
    Table,
}

/// A case and the words that it was given in.
pub fn parse(words: &str) -> Result<(String, Case), clap::Error> {
    Ok((words.to_owned(), Case::try_parse_from(words.split_whitespace())?))
}

pub fn help() -> String {
    let template = "A case is a kind and its options, in one argument:\n  \
        --case 'decode --prompt 4096 --streams 16'\n\n{positionals}\n\n{options}";
    Case::command().help_template(template).render_long_help().to_string()
}
