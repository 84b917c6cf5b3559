//! One open file, read by position so that threads share it and none of it stays in memory.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

const LFS_POINTER: &[u8] = b"version https://git-lfs";

pub struct Blob {
    name: String,
    size: u64,
    content: Content,
}

enum Content {
    File(File),
    Embedded(&'static [u8]),
}

pub trait Stream: Read + Seek {}

impl<T: Read + Seek> Stream for T {}

impl Blob {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let metadata = file.metadata()?;
        // A pipe has no size, and would pass for an empty file.
        ensure!(metadata.is_file(), "{name} is not a regular file");
        let blob = Self { name, size: metadata.len(), content: Content::File(file) };
        ensure!(
            blob.read(0, blob.size.min(LFS_POINTER.len() as u64))? != LFS_POINTER,
            "{blob} is a Git LFS pointer, not the file itself: run `git lfs pull` in that clone"
        );
        Ok(blob)
    }

    pub(super) fn embedded(name: String, bytes: &'static [u8]) -> Self {
        Self { name, size: bytes.len() as u64, content: Content::Embedded(bytes) }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let read = match &self.content {
            Content::File(file) => file.read_exact_at(out, offset),
            Content::Embedded(bytes) => {
                bytes.get(offset as usize..).unwrap_or_default().read_exact(out)
            }
        };
        read.with_context(|| format!("cannot read {self}"))
    }

    /// Checks `length` before it allocates: a damaged header can claim any.
    pub(crate) fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.ensure_reaches(offset.saturating_add(length))?;
        let mut bytes = vec![0; length as usize];
        self.read_into(offset, &mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn ensure_reaches(&self, end: u64) -> Result<()> {
        let size = self.size;
        ensure!(end <= size, "{self} is truncated: it has {size} bytes and needs {end}");
        Ok(())
    }

    pub(crate) fn stream(&self) -> io::Result<Box<dyn Stream>> {
        Ok(match &self.content {
            Content::File(file) => Box::new(BufReader::new(file.try_clone()?)),
            Content::Embedded(bytes) => Box::new(Cursor::new(*bytes)),
        })
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        self.read(0, self.size)
    }

    /// Without the byte order mark that some editors write.
    fn text(&self) -> Result<String> {
        let mut text =
            String::from_utf8(self.bytes()?).with_context(|| format!("{self} is not UTF-8"))?;
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Ok(text)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let invalid = || format!("{self} is invalid");
        let value: serde_json::Value = serde_json::from_str(&self.text()?).with_context(invalid)?;
        serde_path_to_error::deserialize(value).with_context(invalid)
    }
}

impl fmt::Display for Blob {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.name.fmt(formatter)
    }
}
