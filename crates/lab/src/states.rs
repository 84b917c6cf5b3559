//! The hidden states along thoughts, kept on disk so that training need not run the model again.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use half::bf16;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use crate::store;

/// Neighbouring tokens say much the same, and this keeps a long thought from outweighing short ones.
const MOST_ROWS: usize = 512;
/// The layers that a probe may read, in eighths of the model's depth.
const EIGHTHS: [usize; 5] = [3, 4, 5, 6, 8];

/// A folder with a file for each thought. It is only a cache: the model can make any of it again.
#[derive(Clone, Debug)]
pub struct StateCache {
    folder: PathBuf,
    /// The decoder layers whose outputs make up a row.
    pub layers: Vec<usize>,
    pub hidden: usize,
    most_rows: usize,
}

/// The rows of every `stride`-th token of one thought, from its first on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct States {
    pub stride: usize,
    /// Each `[layers, hidden]`.
    pub rows: Vec<Vec<bf16>>,
    most_rows: usize,
}

impl StateCache {
    /// For so many `thoughts` of a model of that `depth`, within about `bytes` in all.
    pub fn new(folder: &Path, depth: usize, hidden: usize, thoughts: usize, bytes: u64) -> Self {
        let mut layers: Vec<_> = EIGHTHS.map(|eighths| (depth * eighths / 8).max(1) - 1).into();
        layers.dedup();
        let rows = bytes as usize / (layers.len() * hidden * size_of::<bf16>() * thoughts.max(1));
        Self { folder: folder.into(), layers, hidden, most_rows: rows.clamp(2, MOST_ROWS) }
    }

    /// Makes the folder the cache of this `model`, and refuses one that holds another's states.
    pub fn claim(self, model: &Value) -> Result<Self> {
        let folder = &self.folder;
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let settings = json!({"model": model, "layers": self.layers});
        store::pin_settings(&folder.join("settings.json"), &settings)
            .with_context(|| format!("cannot keep hidden states in {}", folder.display()))?;
        Ok(self)
    }

    /// The states of a thought that has yet to begin.
    pub fn empty(&self) -> States {
        States { stride: 1, rows: Vec::new(), most_rows: self.most_rows }
    }

    pub fn has(&self, id: &str) -> bool {
        self.path(id).exists()
    }

    pub fn write(&self, id: &str, states: &States) -> Result<()> {
        let (values, stride) = (states.rows.concat(), (states.stride as u32).to_le_bytes());
        let shape = vec![states.rows.len(), self.layers.len(), self.hidden];
        let tensors = [
            ("states", TensorView::new(Dtype::BF16, shape, bytemuck::cast_slice(&values))?),
            ("stride", TensorView::new(Dtype::U32, Vec::new(), &stride)?),
        ];
        store::write_whole(&self.path(id), &safetensors::serialize(tensors, None)?)
    }

    pub fn read(&self, id: &str) -> Result<States> {
        let path = self.path(id);
        let read = || {
            let bytes = fs::read(&path)?;
            let file = SafeTensors::deserialize(&bytes)?;
            let stride = u32::from_le_bytes(file.tensor("stride")?.data().try_into()?) as usize;
            let (states, row) = (file.tensor("states")?, [self.layers.len(), self.hidden]);
            ensure!(states.shape().get(1..) == Some(&row), "it is for a model of another shape");
            let rows = states.data().chunks(row[0] * row[1] * size_of::<bf16>());
            let values =
                |row: &[u8]| row.as_chunks().0.iter().map(|&it| bf16::from_le_bytes(it)).collect();
            let rows = rows.map(values).collect();
            Ok(States { stride, rows, ..self.empty() })
        };
        read().with_context(|| format!("cannot use {}, which is safe to delete", path.display()))
    }

    fn path(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.safetensors"))
    }
}

impl States {
    /// Offers the row of thinking token `index`. When the rows grow too many, every other one goes.
    pub fn offer(&mut self, index: usize, row: &[f32]) {
        if index != self.rows.len() * self.stride {
            return;
        }
        self.rows.push(row.iter().copied().map(bf16::from_f32).collect());
        if self.rows.len() > self.most_rows {
            self.rows = self.rows.drain(..).step_by(2).collect();
            self.stride *= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_serves_one_model() {
        let folder = tempfile::tempdir().unwrap();
        let claim =
            |model, depth| StateCache::new(folder.path(), depth, 1, 1, 1).claim(&json!(model));
        assert!(claim("base", 8).is_ok() && claim("base", 8).is_ok());
        for (model, depth, cause) in [("tuned", 8, "model was"), ("base", 16, "layers was")] {
            assert!(format!("{:#}", claim(model, depth).unwrap_err()).contains(cause));
        }
    }

    #[test]
    fn a_thought_of_any_length_is_thinned_evenly_to_its_share_and_read_back() {
        let folder = tempfile::tempdir().unwrap();
        // Two layers of one value make a row of four bytes, so each of ten thoughts gets five rows.
        let cache = StateCache::new(folder.path(), 2, 1, 10, 200);
        for (length, stride) in [(1, 1), (5, 1), (6, 2), (20, 4), (21, 8), (200, 64)] {
            let mut states = cache.empty();
            (0..length).for_each(|index| states.offer(index, &[index as f32, -1.0]));
            cache.write("id", &states).unwrap();
            let read = cache.read("id").unwrap();
            let firsts: Vec<_> = read.rows.iter().map(|row| row[0].to_f32() as usize).collect();
            assert_eq!((read.stride, firsts), (stride, (0..length).step_by(stride).collect()));
        }
    }
}
