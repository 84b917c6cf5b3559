//! Times the engine on made-up or recorded text, each kernel on its own, and any server over HTTP.

mod case;
mod engine;
mod http;
mod kernels;
mod measure;
mod replayer;
mod report;
pub mod traces;

use std::io::Write;

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::traces::TraceArgs;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, after_long_help = case::help())]
pub struct BenchArgs {
    #[command(subcommand)]
    other: Option<Other>,

    /// Print one JSON object for each row of the table
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    engine: engine::EngineArgs,
}

#[derive(Subcommand)]
enum Other {
    /// Time streamed chat completions from any OpenAI-compatible server
    Http(http::HttpArgs),
    /// Time each operation of a decoder layer on its own
    Kernels(Box<kernels::KernelArgs>),
    /// Print traces as token ids, for a replay on a machine that has no tokenizer
    Tokenize(TraceArgs),
}

pub fn run(args: BenchArgs) -> Result<()> {
    match args.other {
        None => report::print(&engine::run(args.engine)?, args.json),
        Some(Other::Http(http)) => report::print(&http::run(http)?, args.json),
        Some(Other::Kernels(kernels)) => report::print(&kernels::run(&kernels)?, args.json),
        Some(Other::Tokenize(traces)) => traces.read()?.iter().try_for_each(|trace| {
            Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(trace)?)?)
        }),
    }
}
