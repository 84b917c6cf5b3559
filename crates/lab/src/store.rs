//! What every stored result has: a format version, its settings, and no half-written state.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const VERSION: u32 = 1;
/// Ends the name of a file while [`write_whole`] writes it.
pub const PARTIAL: &str = ".partial";

/// A `format_version` field. It is written as the present version, and a later one is refused.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "u32", into = "u32")]
pub struct Version;

impl From<Version> for u32 {
    fn from(_: Version) -> u32 {
        VERSION
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        let unknown = || format!("the format is version {version}; this build reads {VERSION}");
        (version == VERSION).then_some(Self).ok_or_else(unknown)
    }
}

#[derive(Deserialize, Serialize)]
struct Pinned {
    format_version: Version,
    #[serde(flatten)]
    settings: Map<String, Value>,
}

/// Writes a file so that it is either whole or absent, whenever the process dies.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let partial = with_suffix(path, PARTIAL);
        let mut file = File::create(&partial)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(partial, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Records `settings`, a struct or map, at `path`. If some are there already, they must be the same.
pub fn pin_settings(path: &Path, settings: &impl Serialize) -> Result<()> {
    // Through text, so that numbers round as the stored ones did.
    let settings: Map<String, Value> = serde_json::from_str(&serde_json::to_string(settings)?)?;
    if !path.exists() {
        let pinned = Pinned { format_version: Version, settings };
        return write_whole(path, (serde_json::to_string_pretty(&pinned)? + "\n").as_bytes());
    }
    let read = || anyhow::Ok(serde_json::from_slice::<Pinned>(&fs::read(path)?)?.settings);
    let before = read().with_context(|| format!("cannot read {}", path.display()))?;
    let changes = changes("", &before.into(), &settings.into());
    ensure!(
        changes.is_empty(),
        "this would resume a run that had other settings: {}. Give the settings in {} to resume \
         it, or choose another --out",
        changes.join("; "),
        path.display()
    );
    Ok(())
}

fn changes(name: &str, before: &Value, now: &Value) -> Vec<String> {
    match (before, now) {
        _ if before == now => Vec::new(),
        (Value::Object(old), Value::Object(new)) => {
            let names = old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)));
            names.flat_map(|name| changes(name, &before[name], &now[name])).collect()
        }
        _ => vec![format!("{name} was {before} and is now {now}")],
    }
}

/// Keeps other runs away from `path` for as long as `file` is open. A dead process holds no lock.
pub fn lock(file: &File, path: &Path) -> Result<()> {
    match file.try_lock() {
        Err(fs::TryLockError::WouldBlock) => {
            bail!("another run is writing {}: wait for it, or choose another --out", path.display())
        }
        result => result.with_context(|| format!("cannot lock {}", path.display())),
    }
}

/// The refusal to replace a file that no earlier run of the command wrote.
pub fn foreign(path: &Path) -> String {
    format!("{} exists and is from no run to resume: choose another --out", path.display())
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
