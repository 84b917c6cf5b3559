//! The `collect` command: a model's traces for a list of problems.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use terminator_lab::collect::{Collection, Settings, Source, Summary};
use terminator_lab::{Columns, Problem, Shard};

use crate::loading::ModelArgs;
use crate::reasoning::{self, SamplingArgs};
use crate::remote::RemoteArgs;
use crate::values::up_to;

#[derive(Args)]
pub struct CollectArgs {
    #[command(flatten)]
    problems: ProblemArgs,

    /// The traces, as JSON Lines. The same command resumes the file
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// Does one share of the problems, from 0/N up. Each share needs its own --out
    #[arg(long, value_name = "I/N", default_value_t = Shard::WHOLE)]
    shard: Shard,

    /// Asks this OpenAI-compatible server instead of loading MODEL, which is then its name there
    #[arg(long)]
    url: Option<String>,

    #[command(flatten)]
    remote: RemoteArgs,

    #[command(flatten)]
    sampling: SamplingArgs,

    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Args)]
pub struct ProblemArgs {
    /// JSON Lines, JSON, CSV or Parquet, or a hub data set: owner/name, or owner/name:FILE
    #[arg(long, value_name = "FILE|HUB_ID")]
    pub problems: String,

    #[command(flatten)]
    columns: ColumnArgs,

    /// Follows each problem in the user's message, after a blank line
    #[arg(long, value_name = "TEXT")]
    pub instruction: Option<String>,

    /// Takes only N problems, spread over the whole source
    #[arg(long, value_name = "N", value_parser = up_to(1 << 30))]
    limit: Option<usize>,

    /// Traces for each problem
    #[arg(long, default_value = "1", value_name = "N", value_parser = up_to(1024))]
    samples: usize,
}

#[derive(Args)]
pub struct ColumnArgs {
    /// [default: problem, question, prompt, instruction or input]
    #[arg(long, value_name = "NAME")]
    problem_column: Option<String>,

    /// The gold answers, if there are any [default: answer, final_answer or expected_answer]
    #[arg(long, value_name = "NAME")]
    answer_column: Option<String>,
}

impl ColumnArgs {
    pub fn read(&self, source: &str) -> Result<Vec<Problem>> {
        let (problem, answer) = (self.problem_column.clone(), self.answer_column.clone());
        Problem::read_all(source, &Columns { problem, answer })
    }
}

impl ProblemArgs {
    pub fn read(&self) -> Result<Vec<Problem>> {
        let problems = self.columns.read(&self.problems)?;
        Ok(Problem::thin(problems, self.limit.unwrap_or(usize::MAX)))
    }

    /// For the whole of the problems.
    pub fn settings(&self, model: Value, sampling: &SamplingArgs) -> Settings {
        let SamplingArgs { temperature, top_p, top_k, presence_penalty, max_tokens, seed } =
            *sampling;
        let (temperature, top_p) = (temperature.map(decimal), top_p.map(decimal));
        let sampling = json!({
            "temperature": temperature,
            "top_p": top_p,
            "top_k": top_k,
            "presence_penalty": presence_penalty.map(decimal),
        });
        let (instruction, samples) = (self.instruction.clone(), self.samples);
        Settings { model, instruction, samples, shard: Shard::WHOLE, seed, max_tokens, sampling }
    }
}

/// 0.6 as it was typed, and not the 0.6000000238418579 that an f32 widens to.
pub fn decimal(number: f32) -> Option<f64> {
    number.to_string().parse().ok()
}

pub fn run(args: CollectArgs) -> Result<()> {
    let CollectArgs { sampling, out, shard, .. } = &args;
    let problems = args.problems.read()?;
    let settings = |model| Settings { shard: *shard, ..args.problems.settings(model, sampling) };
    let summary = match &args.url {
        Some(url) => {
            let remote = args.remote.connect(url, args.model.model.as_deref())?;
            Collection::open(out, &problems, settings(remote.identity()))?
                .run(Source::Remote(&remote))?
        }
        None => {
            let model = args.model.without_probe()?;
            let package = model.open()?;
            let identity = reasoning::identity(&model, &package);
            let settings = Settings { max_tokens: sampling.token_limit(), ..settings(identity) };
            let collection = Collection::open(out, &problems, settings)?;
            collection.run(Source::Local(&reasoning::start(&model, &package, sampling)?))?
        }
    };
    println!("{} in {}", describe(&summary), out.display());
    Ok(())
}

pub fn describe(summary: &Summary) -> String {
    let Summary { problems, solutions, unfinished, without_thought, refused } = *summary;
    for (count, fault) in [
        (refused, "problems were refused and left out"),
        (unfinished, "traces reached the token limit, and will get no label"),
        (without_thought, "traces have no thought, and will get no label"),
    ] {
        if count > 0 {
            tracing::warn!("{count} {fault}");
        }
    }
    format!("{solutions} traces of {problems} problems")
}
