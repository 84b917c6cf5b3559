//! `calibrate`: a copy of a probe whose threshold is proven on the user's own problems.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::{Map, Value};
use terminator_engine::DraftTable;
use terminator_eval::{Calibration, Study, Target};
use terminator_lab::{Split, store};
use terminator_load::ModelArgs;
use terminator_model::{Card, Files, ProbeFile};
use terminator_server::ExitDefaults;

use crate::reasoning::{self, SamplingArgs};
use crate::study::{StudyArgs, probe_of, study};

#[derive(Args)]
pub struct CalibrateArgs {
    #[command(flatten)]
    study: StudyArgs,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    sampling: SamplingArgs,

    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: CalibrateArgs) -> Result<()> {
    let CalibrateArgs { study: job, target, sampling, model } = &args;
    let suite = job.suite(Split::Calibration)?;
    ensure!(suite.task_ids.is_none(), "calibration compares final answers, and code has none");
    if suite.problems.len() < target.problems_needed() {
        bail!("{}", Calibration::new(*target, suite.problems.len(), 0, Vec::new()));
    }
    let package = model.open()?;
    let probe = probe_of(&package)?;
    job.protect(&[Card::FILE_NAME, probe.stored()?.1, DraftTable::FILE_NAME], "calibration")?;

    let reasoner = reasoning::start(model, &package, sampling)?;
    let study = study(&reasoner, model, &package, sampling, job.instruction())?;
    let result = terminator_eval::calibrate(&study, &suite.problems, *target, &job.out, job.shard)?;
    let Some(calibration) = result else {
        job.report_shard();
        return Ok(());
    };
    println!("{}\n", calibration.table());
    ensure!(calibration.threshold().is_some(), "{calibration}");
    copy(probe, &job.out)?;
    write_card(probe, &study, &calibration, &job.out)?;
    println!("{calibration}\nServe it with --probe {}", job.out.display());
    Ok(())
}

/// Writes the probe's card into `folder`, with the threshold if there is one, and the evidence.
pub fn write_card(
    probe: &ProbeFile,
    study: &Study,
    calibration: &Calibration,
    folder: &Path,
) -> Result<()> {
    let mut settings: Map<_, _> = serde_json::from_value(study.description())?;
    // These may be paths, which say nothing wherever the card goes.
    settings.retain(|key, _| key != "model" && key != "probe");
    settings.insert("exit_message".into(), ExitDefaults::default().message.into());
    // Through text, so that thresholds keep their short form.
    let mut evidence: Value = serde_json::from_str(&serde_json::to_string(calibration)?)?;
    evidence["settings"] = settings.into();

    let threshold = calibration.threshold();
    let earlier = Card::find(&Files::Folder(folder.into()))?.and_then(|card| card.levels.threshold);
    if let Some(earlier) = earlier.filter(|_| earlier != threshold) {
        println!("This replaces the threshold of {earlier} in {}.", folder.display());
    }
    let levels = terminator_exit::Levels { threshold, ..Default::default() };
    let card = Card { levels, calibration: Some(evidence), ..probe.card()? };
    store::write_whole(&folder.join(Card::FILE_NAME), card.to_json()?.as_bytes())
}

/// The probe's tensors, and its draft table if it has one.
fn copy(probe: &ProbeFile, folder: &Path) -> Result<()> {
    let drafts = probe.files.as_ref().map(|files| files.find(DraftTable::FILE_NAME)).transpose()?;
    let drafts = drafts.flatten().map(|blob| (blob, DraftTable::FILE_NAME));
    let mut files = [probe.stored()?].into_iter().chain(drafts);
    files.try_for_each(|(blob, name)| store::write_whole(&folder.join(name), &blob.bytes()?))
}
