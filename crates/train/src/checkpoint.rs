//! What a run needs to go on after its process has died.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use candle_core::{Device, Tensor};
use serde_json::Value;
use terminator_lab::store;
use terminator_model::Card;

use crate::adamw::AdamW;
use crate::{Named, Probe};

const FOLDER: &str = "checkpoint";
const STATE: &str = "state.safetensors";
const SETTINGS: &str = "settings.json";

/// Training goes on for this many times as long as the last save took, so saving costs 2% at any size.
const WORK_PER_SAVE: u32 = 50;
const LEAST_INTERVAL: Duration = Duration::from_secs(2);

pub struct Checkpoint {
    pub folder: PathBuf,
    due: Instant,
    _lock: File,
}

impl Checkpoint {
    /// If a state was saved under `out`, `settings` must be those that it was saved with.
    pub fn open(out: &Path, settings: &Value) -> Result<Self> {
        let folder = out.join(FOLDER);
        if let Some(other) = foreign_file(out) {
            bail!(store::foreign(&other));
        }
        let lock = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
        let lock = lock.with_context(|| format!("cannot create {}", folder.display()))?;
        store::lock(&lock, out)?;
        let pinned = folder.join(SETTINGS);
        if pinned.exists() && !folder.join(STATE).exists() {
            fs::remove_file(&pinned)?;
        }
        store::pin_settings(&pinned, settings)?;
        Ok(Self { folder, due: Instant::now(), _lock: lock })
    }

    /// Sets the probe's weights to the saved ones, if there are any, and returns their optimiser.
    pub fn restore(&self, probe: &Probe) -> Result<AdamW> {
        let path = self.folder.join(STATE);
        if !path.exists() {
            return AdamW::new(probe);
        }
        let read = || {
            let state = candle_core::safetensors::load(&path, &Device::Cpu)?;
            probe.set_weights(&probe.join("", &state)?)?;
            anyhow::Ok(AdamW {
                steps: state.get("steps").context("it has no steps")?.to_scalar::<u32>()? as usize,
                means: probe.join("mean.", &state)?,
                squares: probe.join("square.", &state)?,
            })
        };
        read().with_context(|| format!("cannot resume from {}", path.display()))
    }

    pub fn save_if_due(&mut self, probe: &Probe, optimiser: &AdamW) -> Result<()> {
        let began = Instant::now();
        if began < self.due || optimiser.steps == 0 {
            return Ok(());
        }
        let mut state = probe.name("", &probe.weights())?;
        state.extend(probe.name("mean.", &optimiser.means)?);
        state.extend(probe.name("square.", &optimiser.squares)?);
        state.insert("steps".into(), Tensor::new(optimiser.steps as u32, &Device::Cpu)?);
        write(&self.folder.join(STATE), state)?;
        self.due = Instant::now() + (began.elapsed() * WORK_PER_SAVE).max(LEAST_INTERVAL);
        Ok(())
    }

    pub fn remove(self) -> Result<()> {
        fs::remove_dir_all(&self.folder)
            .with_context(|| format!("cannot remove {}", self.folder.display()))
    }
}

pub fn exists(out: &Path) -> bool {
    out.join(FOLDER).join(STATE).exists()
}

/// One that no run wrote, and that a run would overwrite or remove with its checkpoint.
fn foreign_file(out: &Path) -> Option<PathBuf> {
    let Ok(entries) = fs::read_dir(out.join(FOLDER)) else {
        return Some(out.join(Card::WEIGHTS)).filter(|weights| weights.exists());
    };
    let is_own = |name: &str| [STATE, SETTINGS].contains(&name.trim_end_matches(store::PARTIAL));
    let mut entries = entries.flatten();
    entries.find(|entry| !is_own(&entry.file_name().to_string_lossy())).map(|entry| entry.path())
}

pub fn write(path: &Path, tensors: Named) -> Result<()> {
    store::write_whole(path, &safetensors::serialize(tensors, None)?)
}
