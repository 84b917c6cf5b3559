//! Runs a list of cases through the engine, on one load of the model.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use terminator_engine::DraftTable;
use terminator_load::ModelArgs;
use terminator_load::values::up_to;

use crate::case::{self, Case, Speculation};
use crate::measure::{Bench, Row};
use crate::traces::{Trace, TraceArgs, draft_table};

const USUAL_CASES: [&str; 3] = ["prefill", "decode --prompt 16", "decode --prompt 16 --streams 16"];
const USUAL_REPLAYS: [&str; 3] =
    ["replay", "replay --speculation on", "replay --speculation table"];
const WARM_UP: &str = "batch --prompt 32 --tokens 8";

#[derive(Args)]
pub struct EngineArgs {
    /// What to time; give it once for each case, and see `--help` [default: prefill, and decode
    /// with 1 and 16 streams; with --traces, a replay with each kind of speculation]
    #[arg(long = "case", value_name = "CASE", value_parser = case::parse)]
    cases: Vec<(String, Case)>,

    /// Rounds over all the cases; each case reports its median round
    #[arg(long, default_value = "3", value_name = "N", value_parser = up_to(1000))]
    repeat: usize,

    /// Traces to replay, in the format that `draft-table` reads
    #[arg(long, value_name = "FILE")]
    traces: Option<PathBuf>,

    /// Needed if the traces are text
    #[arg(long, value_name = "FILE|DIR|HUB_ID")]
    tokenizer: Option<String>,

    /// How many of the traces to replay, evenly spaced through the file
    #[arg(long, default_value = "8", value_name = "N", value_parser = up_to(1 << 20))]
    replayed: usize,

    /// How much of each thought to replay, which is where an exit would come
    #[arg(long, default_value = "45", value_name = "PERCENT", value_parser = up_to(100))]
    cut: usize,

    /// [default: built from the traces of the problems that are not replayed]
    #[arg(long, value_name = "FILE")]
    draft_table: Option<PathBuf>,

    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(mut args: EngineArgs) -> Result<Vec<Row>> {
    if args.cases.is_empty() {
        let usual = if args.traces.is_some() { USUAL_REPLAYS } else { USUAL_CASES };
        args.cases = usual.into_iter().map(case::parse).collect::<Result<_, _>>()?;
    }
    let (replayed, table) = replay_inputs(&args)?;
    let loaded = args.model.load(&args.model.open()?)?;
    tracing::info!("timing on {}", loaded.device);
    let mut bench = Bench::new(loaded, replayed, table);
    for (name, case) in &args.cases {
        bench.check(case).with_context(|| format!("cannot run `{name}`"))?;
    }
    bench.measure(&[case::parse(WARM_UP)?])?;
    let mut rounds: Vec<Vec<Row>> = args.cases.iter().map(|_| Vec::new()).collect();
    for round in 1..=args.repeat {
        for (row, rounds) in bench.measure(&args.cases)?.into_iter().zip(&mut rounds) {
            tracing::info!("round {round}, {}: {:.1} tok/s", row.case, row.tok_per_s);
            rounds.push(row);
        }
    }

    let mut rows: Vec<Row> = rounds.into_iter().map(median).collect();
    for (index, (_, case)) in args.cases.iter().enumerate() {
        let plain = Case { speculation: Speculation::Off, ..case.clone() };
        let other = args.cases.iter().position(|other| other.1 == plain && plain != *case);
        rows[index].speed_up = other.map(|other| rows[index].tok_per_s / rows[other].tok_per_s);
    }
    Ok(rows)
}

fn median(mut rounds: Vec<Row>) -> Row {
    rounds.sort_by(|a, b| a.tok_per_s.total_cmp(&b.tok_per_s));
    let last = rounds.len() - 1;
    let spread = rounds[last].tok_per_s - rounds[0].tok_per_s;
    let row = rounds.swap_remove(last / 2);
    Row { spread_percent: (last > 0).then_some(100.0 * spread / row.tok_per_s), ..row }
}

/// The traces to replay, already cut, and the table if a case uses one.
fn replay_inputs(args: &EngineArgs) -> Result<(Vec<Trace>, Option<Arc<DraftTable>>)> {
    let read = |traces| TraceArgs { traces, tokenizer: args.tokenizer.clone() }.read();
    let traces = args.traces.clone().map(read).transpose()?.unwrap_or_default();
    let is_usable = |trace: &&Trace| !trace.problem.is_empty() && trace.thought.len() > 1;
    let usable: Vec<_> = traces.iter().filter(is_usable).collect();
    let count = args.replayed.min(usable.len());
    let cut = |trace: &Trace| Trace {
        problem: trace.problem.clone(),
        thought: trace.thought[..(trace.thought.len() * args.cut / 100).max(2)].to_vec(),
        answer: Vec::new(),
    };
    let replayed: Vec<_> = (0..count).map(|at| cut(usable[at * usable.len() / count])).collect();

    if args.cases.iter().all(|case| case.1.speculation != Speculation::Table) {
        return Ok((replayed, None));
    }
    let is_other = |trace: &&Trace| replayed.iter().all(|it| it.problem != trace.problem);
    let table = match &args.draft_table {
        Some(path) => DraftTable::load(path)?,
        None => draft_table(traces.iter().filter(is_other)),
    };
    ensure!(table.contexts() > 0, "a table needs --draft-table, or more --traces than --replayed");
    Ok((replayed, Some(Arc::new(table))))
}
