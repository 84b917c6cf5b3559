//! `eval`: a probe against other ways to think less, as JSON and as a report.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use terminator_eval::{Comparison, Evaluation, Summary};
use terminator_lab::Split;
use terminator_load::ModelArgs;
use terminator_load::values::{probability, up_to};
use terminator_server::ExitDefaults;

use crate::reasoning::{self, SamplingArgs};
use crate::study::{StudyArgs, probe_of, study};

#[derive(Args)]
pub struct EvalArgs {
    #[command(flatten)]
    study: StudyArgs,

    /// Traces for each problem
    #[arg(long, default_value = "1", value_name = "N", value_parser = up_to(1024))]
    samples: usize,

    /// The threshold that the report is about [default: the probe card's, else 0.7]
    #[arg(long, value_name = "PROBABILITY", value_parser = probability)]
    exit_threshold: Option<f32>,

    /// How many problems run again, one request at a time, to measure latency
    #[arg(long, default_value = "16", value_name = "N")]
    timed: usize,

    /// Another evaluation's folder, for the table of transfer; give it again for further ones
    #[arg(long, value_name = "DIR")]
    compare: Vec<PathBuf>,

    #[command(flatten)]
    sampling: SamplingArgs,

    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: EvalArgs) -> Result<()> {
    let EvalArgs { study: job, sampling, model, .. } = &args;
    job.protect(&[Summary::JSON, Summary::PAGE], "trials")?;
    let others: Vec<_> =
        args.compare.iter().map(|it| Comparison::read(it)).collect::<Result<_>>()?;
    // The calibration problems chose the threshold, so they would flatter it.
    let (suite, package) = (job.suite(Split::Validation)?, model.open()?);
    let threshold = args.exit_threshold.or(probe_of(&package)?.levels.threshold);

    let reasoner = reasoning::start(model, &package, sampling)?;
    let evaluation = Evaluation {
        study: &study(&reasoner, model, &package, sampling, job.instruction())?,
        suite: &suite,
        threshold: threshold.unwrap_or(ExitDefaults::default().threshold),
        samples: args.samples,
        timed: args.timed,
        folder: &job.out,
        shard: job.shard,
    };
    let Some(summary) = evaluation.run()? else {
        job.report_shard();
        return Ok(());
    };
    summary.write(&job.out, &others)?;
    println!("{summary}\n\nThe report is {}", job.out.join(Summary::PAGE).display());
    if suite.task_ids.is_some() {
        println!(
            "To grade the code, run HumanEval's evaluate_functional_correctness on files in {}, \
             then this command again.",
            job.out.join("samples").display()
        );
    }
    Ok(())
}
