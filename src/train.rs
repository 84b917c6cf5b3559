//! The `train` command: a probe from labelled traces.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;
use terminator_load::device::{self, DeviceArgs};
use terminator_load::values::up_to;
use terminator_load::{ModelArgs, read_text};
use terminator_model::{Card, Files, Generation};
use terminator_train::{Dataset, Probe, Recipe, Run};

use crate::reasoning;

#[derive(Args)]
pub struct TrainArgs {
    /// Labelled traces: what `label` writes, or the paper's train.jsonl
    #[arg(long, value_name = "FILE")]
    train: PathBuf,

    /// More such traces, of other problems, for the card's validation figures
    #[arg(long, value_name = "FILE")]
    validation: Option<PathBuf>,

    /// The probe's folder. A run that was stopped goes on from the checkpoint there
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    #[command(flatten)]
    recipe: RecipeArgs,

    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Training")]
pub struct RecipeArgs {
    /// Passes over the traces [default: 2]
    #[arg(long, value_name = "N", value_parser = up_to(1000))]
    epochs: Option<usize>,

    /// [default: 16, or fewer for under 4,000 traces]
    #[arg(long, value_name = "N", value_parser = up_to(1 << 20))]
    traces_per_step: Option<usize>,

    /// The highest of the schedule [default: 0.0002, or more for a model narrower than 4,096]
    #[arg(long, value_name = "RATE", value_parser = positive)]
    learning_rate: Option<f64>,
}

pub fn run(args: TrainArgs) -> Result<()> {
    size_thread_pools(&args.model.device)?;
    train(&args.model, &args.recipe, &args.train, args.validation.as_deref(), &args.out)?;
    Ok(())
}

/// Candle takes its threads only from the environment, so this starts the command again with them
/// set. Its pool for elementwise work spins while it waits, which makes training several times slower
/// wherever cores are shared, so that pool gets one thread. Call it before anything else.
pub fn size_thread_pools(args: &DeviceArgs) -> Result<()> {
    const ELEMENTWISE: &str = "CANDLE_NUM_THREADS";
    const PRODUCTS: &str = "RAYON_NUM_THREADS";
    if env::var_os(ELEMENTWISE).is_some() {
        return Ok(());
    }
    let threads = args.threads.unwrap_or(std::thread::available_parallelism()?.get());
    let mut again = Command::new(env::current_exe()?);
    again.args(env::args_os().skip(1)).env(ELEMENTWISE, "1").env(PRODUCTS, threads.to_string());
    Err(again.exec()).context("cannot start again with candle's threads set")
}

/// Trains a probe into `out` and returns its card. It loads the model itself, so drop any engine
/// first. It resumes a run that was stopped, and refuses an `out` that has a card already.
pub fn train(
    model: &ModelArgs,
    recipe: &RecipeArgs,
    train: &Path,
    validation: Option<&Path>,
    out: &Path,
) -> Result<Card> {
    let mut model = model.without_probe()?;
    let package = model.open()?;
    let config = &package.config;
    let train = Dataset::open(train, config)?;
    let usual = Recipe::suiting(config.geometry.hidden, train.places().len());
    let run = Run {
        base_model: package.files.to_string(),
        identity: reasoning::identity(&model, &package),
        markers: markers(&package.files)?,
        recipe: Recipe {
            epochs: recipe.epochs.unwrap_or(usual.epochs),
            traces_per_step: recipe.traces_per_step.unwrap_or(usual.traces_per_step),
            learning_rate: recipe.learning_rate.unwrap_or(usual.learning_rate),
            ..usual
        },
        validation: validation.map(|path| Dataset::open(path, config)).transpose()?,
        train,
    };

    // The KV cache holds one trace, which leaves the rest of the device to training.
    model.sizes.max_num_seqs = Some(1);
    model.sizes.max_model_len = Some(run.longest());
    model.sizes.kv_cache_tokens = None;
    let card = run.execute(out, config, || {
        let loaded = model.load(&package)?;
        tracing::info!(
            "training on {} traces; model on {}",
            run.train.counts.traces,
            loaded.device
        );
        let device = device::for_training(&model.device)?;
        Ok((loaded.executor, Probe::new(config, &model.weights(&package)?, device)?))
    })?;
    if let Some(figures) = card.validation {
        tracing::info!(
            "validation: loss {:.5}, accuracy {:.4}, macro-F1 {:.4}",
            figures.loss,
            figures.accuracy,
            figures.macro_f1
        );
    }
    tracing::info!("wrote the probe to {}", out.display());
    Ok(card)
}

/// For the card. Training itself needs no tokenizer.
fn markers(files: &Files) -> Result<Option<[String; 2]>> {
    if files.find("tokenizer.json")?.is_none() {
        return Ok(None);
    }
    let text = read_text(files, &Generation::read(files)?)?()?;
    let spell = |token| String::from_utf8_lossy(text.tokenizer().bytes(token)).into_owned();
    Ok(text.thought_markers().map(|markers| [markers.open, markers.close].map(spell)))
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or("it must be a number above 0")
}
