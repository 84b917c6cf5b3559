//! A decoder's safetensors, in one file or in shards.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::Deserialize;

use crate::tensor::{Element, Tensor, Tensors};
use crate::{Blob, Files};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct Index {
    weight_map: HashMap<String, String>,
}

/// The decoder's tensors by their [`decoder_name`]. Only headers are read.
pub fn read(files: &Files) -> Result<Tensors> {
    if let Some(blob) = files.find(SINGLE)? {
        return read_file(blob, decoder_name);
    }
    let index: Index =
        files.json(INDEX)?.with_context(|| files.lacks(&format!("{SINGLE} or {INDEX}")))?;
    let needed = index.weight_map.iter().filter(|(name, _)| decoder_name(name).is_some());
    let mut tensors = Tensors::new();
    for shard in needed.map(|(_, shard)| shard).collect::<BTreeSet<_>>() {
        ensure!(!shard.contains('/'), "{INDEX} of {files} names {shard:?}, outside its folder");
        tensors.extend(read_file(files.open(shard)?, decoder_name)?);
    }
    Ok(tensors)
}

/// A name without the wrappers around the decoder; `None` for the rest, such as a vision tower.
fn decoder_name(mut name: &str) -> Option<&str> {
    while let Some(("model" | "language_model", inner)) = name.split_once('.') {
        name = inner;
    }
    matches!(name.split_once('.')?.0, "embed_tokens" | "layers" | "norm" | "lm_head")
        .then_some(name)
}

/// The tensors to which `rename` gives a name.
pub fn read_file(blob: Blob, rename: fn(&str) -> Option<&str>) -> Result<Tensors> {
    let header_bytes: u64 = bytemuck::pod_read_unaligned(&blob.read(0, 8)?);
    let foreign = || format!("{blob} is not a safetensors file");
    ensure!(header_bytes <= MAX_HEADER_BYTES, foreign());
    // Parsing checks that the tensors tile the data exactly.
    let header: Metadata =
        serde_json::from_slice(&blob.read(8, header_bytes)?).with_context(foreign)?;
    let data_start = 8 + header_bytes;
    blob.ensure_reaches(data_start.saturating_add(header.data_len() as u64))?;

    let (blob, mut tensors) = (Arc::new(blob), Tensors::new());
    for (name, info) in header.tensors() {
        let Some(short) = rename(&name) else { continue };
        let element = match info.dtype {
            Dtype::BF16 => Element::Bf16,
            Dtype::F16 => Element::F16,
            Dtype::F32 => Element::F32,
            other => bail!("{name:?} in {blob} is {other}: only BF16, F16 and F32 are supported"),
        };
        let offset = data_start + info.data_offsets.0 as u64;
        let tensor = Tensor { blob: blob.clone(), offset, element, shape: info.shape.clone() };
        tensors.insert(short.to_owned(), tensor);
    }
    Ok(tensors)
}
