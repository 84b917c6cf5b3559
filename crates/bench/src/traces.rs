//! Files of what a model wrote: JSON Lines, plain or gzipped, as text or as token ids.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use terminator_engine::DraftTable;
use terminator_lab::jsonl;
use terminator_model::{Blob, Files};
use terminator_step::Token;
use terminator_text::Text;

#[derive(Args)]
pub struct TraceArgs {
    /// JSON Lines, perhaps .gz, with `problem`, `reasoning_content` and `content`, each a string
    /// or a list of token ids; or what `collect` writes
    pub traces: PathBuf,

    /// A tokenizer.json, or a model's folder or hub id; needed if the traces are text
    #[arg(long, value_name = "FILE|DIR|HUB_ID")]
    pub tokenizer: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Trace<T = Vec<Token>> {
    #[serde(default)]
    pub problem: T,
    #[serde(default, rename = "reasoning_content")]
    pub thought: T,
    #[serde(default, rename = "content")]
    pub answer: T,
}

/// One trace, or a problem's traces as `collect` writes them.
#[derive(Deserialize)]
struct Line {
    #[serde(flatten)]
    own: Trace<Option<Passage>>,
    sampled_solutions: Option<Vec<Trace<Option<Passage>>>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of token ids")]
enum Passage {
    Text(String),
    Ids(Vec<Token>),
}

impl TraceArgs {
    pub fn read(&self) -> Result<Vec<Trace>> {
        let text = self.tokenizer.as_deref().map(load_tokenizer).transpose()?;
        let ids = |passage| match passage {
            None => Ok(Vec::new()),
            Some(Passage::Ids(ids)) => Ok(ids),
            Some(Passage::Text(passage)) => {
                let text = text.as_ref().context("the trace is text, so --tokenizer is needed")?;
                anyhow::Ok(text.tokenizer().encode(&passage, false)?)
            }
        };
        let tokenised = |Line { mut own, sampled_solutions }| {
            let written = own.thought.is_some() || own.answer.is_some();
            ensure!(
                written || sampled_solutions.is_some(),
                "there is neither `reasoning_content` nor `content`"
            );
            let problem = ids(own.problem.take())?;
            let trace = |Trace { thought, answer, .. }| {
                Ok(Trace { problem: problem.clone(), thought: ids(thought)?, answer: ids(answer)? })
            };
            sampled_solutions
                .unwrap_or(vec![own])
                .into_iter()
                .map(trace)
                .collect::<Result<Vec<_>>>()
        };
        let (mut lines, mut traces) = (jsonl::read(&self.traces)?, Vec::new());
        while let Some(line) = lines.next() {
            traces.extend(tokenised(line?).with_context(|| lines.origin())?);
        }
        ensure!(!traces.is_empty(), "{} has no traces", self.traces.display());
        Ok(traces)
    }
}

/// Prompts are left out: the table predicts what the model writes.
pub fn draft_table<'a>(traces: impl IntoIterator<Item = &'a Trace>) -> DraftTable {
    let texts = traces.into_iter().map(|trace| [&trace.thought[..], &trace.answer].concat());
    DraftTable::build(&texts.collect::<Vec<_>>())
}

fn load_tokenizer(name: &str) -> Result<Text> {
    let file = match Path::new(name) {
        path if path.is_file() => Blob::open(path)?,
        _ => Files::locate(name)?.open("tokenizer.json")?,
    };
    Text::load(&terminator_text::Files { tokenizer: &file.bytes()?, ..Default::default() }, &[])
}
