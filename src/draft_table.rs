//! The `draft-table` command.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use terminator_bench::traces::{TraceArgs, draft_table};
use terminator_engine::DraftTable;

#[derive(Args)]
pub struct DraftTableArgs {
    #[command(flatten)]
    traces: TraceArgs,

    /// Where to write the table. `serve` finds one of this name beside the probe
    #[arg(long, value_name = "FILE", default_value = DraftTable::FILE_NAME)]
    out: PathBuf,
}

pub fn run(args: DraftTableArgs) -> Result<()> {
    let (traces, out) = (args.traces.read()?, args.out.display());
    let table = draft_table(&traces);
    ensure!(table.contexts() > 0, "the traces are too short: nothing in them occurs twice");
    let write = || File::create_new(&args.out)?.write_all(&table.to_bytes());
    write().with_context(|| format!("cannot create {out}"))?;
    println!("wrote {} contexts from {} traces to {out}", table.contexts(), traces.len());
    Ok(())
}
