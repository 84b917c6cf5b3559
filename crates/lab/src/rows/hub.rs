//! The files of a data set on the Hugging Face hub, behind the standard cache.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::HFClientSync;
use hf_hub::repository::RepoTreeEntry;

use super::reader;

/// `owner/name`, perhaps with `:TEXT`. A name with a table's extension is a file, though missing.
pub fn is_data_set(source: &str) -> bool {
    let id = source.split(':').next().unwrap_or_default();
    let is_part = |part: &str| part.starts_with(char::is_alphanumeric) && !part.contains('/');
    id.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name))
        && reader(Path::new(id)).is_none()
}

/// Downloads one table, which may be in several parts, and returns their places in order.
pub fn fetch(source: &str) -> Result<Vec<PathBuf>> {
    let (id, wanted) = source.split_once(':').unwrap_or((source, ""));
    let (owner, name) = hf_hub::split_id(id);
    let data_set = HFClientSync::new()?.dataset(owner, name);
    let download = |file: &str| data_set.download_file().filename(file);
    // A file that is named in full and cached needs no network.
    if reader(Path::new(wanted)).is_some()
        && let Ok(path) = download(wanted).local_files_only(true).send()
    {
        return Ok(vec![path]);
    }

    let entries = data_set.list_tree().recursive(true).send().map_err(|error| {
        anyhow!(
            "{id} is no file here, and the hub does not list such a data set. For a gated one, \
             accept its terms and set HF_TOKEN. {error}"
        )
    })?;
    let tables = entries.into_iter().filter_map(|entry| match entry {
        RepoTreeEntry::File { path, .. } => is_table(&path).then_some(path),
        RepoTreeEntry::Directory { .. } => None,
    });
    let fetch = |file: &String| {
        tracing::info!("fetching {} of {id}", file.escape_debug());
        download(file).send().map_err(|error| anyhow!("cannot download {file} of {id}: {error}"))
    };
    let tables = tables.collect();
    let chosen = choose(&tables, wanted).with_context(|| format!("cannot use {source}"))?;
    chosen.into_iter().map(fetch).collect()
}

fn is_table(path: &str) -> bool {
    let is_metadata = path.ends_with("dataset_infos.json") || path.ends_with("dataset_info.json");
    reader(Path::new(path)).is_some() && !is_metadata
}

fn choose<'a>(tables: &'a BTreeSet<String>, wanted: &str) -> Result<Vec<&'a String>> {
    let chosen: Vec<_> = match tables.get(wanted) {
        Some(exact) => vec![exact],
        None => tables.iter().filter(|path| path.contains(wanted)).collect(),
    };
    let kinds: BTreeSet<_> = chosen.iter().map(|path| table(path).unwrap_or(path)).collect();
    ensure!(
        kinds.len() == 1,
        "it names {} tables. Choose one with owner/name:TEXT, where TEXT is part of its path: {:?}",
        kinds.len(),
        tables.iter().take(30).collect::<Vec<_>>()
    );
    Ok(chosen)
}

/// `data/train` for the part `data/train-00000-of-00002.parquet`.
fn table(part: &str) -> Option<&str> {
    let (table, number) = part.rsplit_once("-of-")?.0.rsplit_once('-')?;
    number.parse::<u32>().is_ok().then_some(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_numbered_parts_of_one_table_are_joined() {
        let parts = ["test-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"];
        let tables = parts.map(|part| format!("2025-01/{part}.parquet")).into();
        assert_eq!(choose(&tables, "train").unwrap().len(), 2);
        assert!(choose(&tables, "").unwrap_err().to_string().contains("it names 2 tables"));
    }
}
