//! The `fit` command: from a model and some problems to a calibrated probe and its report.
//!
//! Each stage keeps its state under `DIR/work` and resumes by itself, so they simply run in turn.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;
use terminator_engine::DraftTable;
use terminator_eval::{Calibration, Evaluation, Study, Suite, Summary, Target};
use terminator_lab::collect::{Collection, Source};
use terminator_lab::label::{Labelling, Method, TRAIN_FILE, VALIDATION_FILE};
use terminator_lab::{Problem, Shard, Split, Trace, jsonl, store};
use terminator_load::ModelArgs;
use terminator_model::{Card, Files, Package};
use terminator_server::ExitDefaults;

use crate::problems::ProblemArgs;
use crate::reasoning::{self, SamplingArgs};
use crate::study::{probe_of, study};
use crate::train::{RecipeArgs, size_thread_pools, train};
use crate::{calibrate, collect, label};

const TRACES: &str = "traces.jsonl";
const LABELS: &str = "labels";
const RESULTS: [&str; 5] =
    [Card::FILE_NAME, Card::WEIGHTS, DraftTable::FILE_NAME, Summary::JSON, Summary::PAGE];

/// More problems than these add little certainty, and each costs a trace and dozens of cuts.
const MOST_CALIBRATED: usize = 2000;
const MOST_EVALUATED: usize = 500;
const TIMED: usize = 8;
/// Counting a draft table takes 20 bytes of memory for each token.
const MOST_DRAFT_TOKENS: usize = 20_000_000;

#[derive(Args)]
pub struct FitArgs {
    #[command(flatten)]
    problems: ProblemArgs,

    /// The folder for the probe and its report. The same command resumes there
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    #[command(flatten)]
    sampling: SamplingArgs,

    #[command(flatten)]
    recipe: RecipeArgs,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: FitArgs) -> Result<()> {
    size_thread_pools(&args.model.device)?;
    let (held_out, traced): (Vec<_>, Vec<_>) =
        args.problems.read()?.into_iter().partition(|it| it.split() == Split::Calibration);
    let validation: Vec<_> =
        traced.iter().filter(|it| it.split() == Split::Validation).cloned().collect();
    let training = traced.len() - validation.len();
    ensure!(training > 0, "there are too few problems: none is left for training");
    let model = args.model.without_probe()?;
    let package = model.open()?;
    let _lock = args.claim_folder()?;
    let (validating, calibrating) = (validation.len(), held_out.len());
    println!("Problems: {training} to train, {validating} to validate, {calibrating} to calibrate");
    if calibrating < args.target.problems_needed() {
        let shortage = Calibration::new(args.target, calibrating, 0, Vec::new());
        tracing::warn!("{shortage} One problem in five is held out");
    }

    let mut settings =
        args.problems.settings(reasoning::identity(&model, &package), &args.sampling);
    settings.max_tokens = args.sampling.token_limit();
    let collection = Collection::open(&args.work(TRACES), &traced, settings)?;
    match Card::find(&Files::Folder(args.out.clone()))? {
        Some(card) => args.ensure_same_as(&card)?,
        None => args.make_probe(&model, &package, collection)?,
    }
    args.prove(held_out, validation)?;
    let name = args.model.model.iter().map(|name| format!("{name} ")).collect::<String>();
    println!("Serve it with: terminator-llm serve {name}--probe {}", args.out.display());
    Ok(())
}

impl FitArgs {
    fn work(&self, name: &str) -> PathBuf {
        self.out.join("work").join(name)
    }

    /// The folder is this run's for as long as the returned file is open.
    fn claim_folder(&self) -> Result<File> {
        if let Some(result) = RESULTS.iter().map(|it| self.out.join(it)).find(|it| it.exists()) {
            ensure!(self.work(TRACES).exists(), store::foreign(&result));
        }
        let open =
            || fs::create_dir_all(self.work("")).and_then(|()| File::create(self.work("lock")));
        let lock = open().with_context(|| format!("cannot write in {}", self.out.display()))?;
        store::lock(&lock, &self.out)?;
        Ok(lock)
    }

    /// A finished probe is never trained again, nor is a proven one calibrated for another target.
    fn ensure_same_as(&self, card: &Card) -> Result<()> {
        let out = self.out.display();
        for (name, asked) in json!(self.recipe).as_object().into_iter().flatten() {
            let used = &card.recipe[name];
            ensure!(
                asked.is_null() || asked == used,
                "the probe in {out} was trained with {name} {used}: choose another --out"
            );
        }
        let target = card.calibration.as_ref().map(|calibration| &calibration["target"]);
        ensure!(
            card.levels.threshold.is_none() || target == Some(&json!(self.target)),
            "the probe in {out} is calibrated for {}. For another target, run `calibrate \
             --held-out --probe {out}` with another --out",
            json!(target)
        );
        Ok(())
    }

    fn make_probe(&self, model: &ModelArgs, package: &Package, traces: Collection) -> Result<()> {
        let reasoner = reasoning::start(model, package, &self.sampling)?;
        println!("Collected {}", collect::describe(&traces.run(Source::Local(&reasoner))?));

        let (traces, labels) = ([self.work(TRACES)], self.work(LABELS));
        let settings = terminator_lab::label::Settings {
            model: reasoning::identity(model, package),
            judge: None,
            instruction: None,
            shard: Shard::WHOLE,
        };
        let summary =
            Labelling::open(&labels, &traces, settings)?.run(Method::Settled(&reasoner))?;
        println!("Labelled {}", label::describe(&summary, &labels)?);
        reasoner.stop();

        let drafts = draft_table(&traces[0])?.to_bytes();
        store::write_whole(&self.out.join(DraftTable::FILE_NAME), &drafts)?;
        let validation = Some(labels.join(VALIDATION_FILE)).filter(|_| summary.validation > 0);
        train(model, &self.recipe, &labels.join(TRAIN_FILE), validation.as_deref(), &self.out)?;
        Ok(())
    }

    /// Chooses the threshold on some unseen problems, and evaluates it on others.
    fn prove(&self, held_out: Vec<Problem>, validation: Vec<Problem>) -> Result<()> {
        let model = ModelArgs { probe: Some(self.out.display().to_string()), ..self.model.clone() };
        let package = model.open()?;
        let reasoner = reasoning::start(&model, &package, &self.sampling)?;
        let instruction = self.problems.instruction.as_deref();
        let mut study = study(&reasoner, &model, &package, &self.sampling, instruction)?;
        // The folder may be spelled another way when the run resumes. The probe's hash names it.
        study.settings["probe"] = json!(Card::WEIGHTS);
        let take = |mut problems: Vec<Problem>, most| {
            problems.retain(|it| reasoner.prompt(&it.message(instruction), true).is_ok());
            Problem::thin(problems, most)
        };

        let (problems, folder) = (take(held_out, MOST_CALIBRATED), self.work("calibration"));
        let calibration =
            terminator_eval::calibrate(&study, &problems, self.target, &folder, Shard::WHOLE)?
                .context("the calibration is not complete")?;
        calibrate::write_card(probe_of(&package)?, &study, &calibration, &self.out)?;
        let threshold = calibration.threshold().unwrap_or(ExitDefaults::default().threshold);

        let problems = take(validation, MOST_EVALUATED);
        if !problems.is_empty() {
            self.evaluate(&study, problems, threshold)?;
        }
        println!("{calibration}");
        if calibration.threshold().is_none() {
            println!("So the probe is NOT calibrated, and will run at {threshold} with no proof.");
        }
        Ok(())
    }

    fn evaluate(&self, study: &Study, problems: Vec<Problem>, threshold: f32) -> Result<()> {
        let source = Path::new(&self.problems.problems).file_name().unwrap_or_default();
        let name = format!("the validation problems of {}", source.display());
        let evaluation = Evaluation {
            study,
            suite: &Suite { name, problems, task_ids: None },
            threshold,
            samples: 1,
            timed: TIMED,
            folder: &self.work(&format!("eval-{threshold}")),
            shard: Shard::WHOLE,
        };
        let summary = evaluation.run()?.context("the evaluation is not complete")?;
        summary.write(&self.out, &[])?;
        println!("\n{summary}\n\nThe report is {}", self.out.join(Summary::PAGE).display());
        Ok(())
    }
}

fn draft_table(traces: &Path) -> Result<DraftTable> {
    let (mut texts, mut tokens) = (Vec::new(), 0);
    for trace in jsonl::read::<Trace>(traces)? {
        for text in trace?.sampled_solutions.into_iter().filter_map(|it| it.token_ids) {
            tokens += text.len();
            texts.push(text);
        }
        if tokens > MOST_DRAFT_TOKENS {
            break;
        }
    }
    Ok(DraftTable::build(&texts))
}
