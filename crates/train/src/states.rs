//! The cached hidden states of a set of traces, as the rows that a head learns from.

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};
use terminator_lab::{Example, Progress, StateCache, digest};
use terminator_model::Decoder;
use terminator_step::{Draw, STASH_ROWS};

use crate::Dataset;
use crate::chunks::Sequence;

/// One layer's states, each divided by its root mean square as the probe's norm will.
pub struct Rows {
    /// `[rows, hidden]`.
    pub states: Tensor,
    pub labels: Vec<bool>,
    /// How many tokens each row stands for.
    pub strides: Vec<usize>,
}

impl Rows {
    /// `tap` counts the cache's layers.
    pub fn read(set: &Dataset, cache: &StateCache, tap: usize, norm_eps: f32) -> Result<Self> {
        let (mut values, mut labels, mut strides) = (Vec::new(), Vec::new(), Vec::new());
        for &place in set.places() {
            let example = set.read(place)?;
            let states = cache.read(&id(&example))?;
            for (row, (_, label)) in
                states.rows.iter().zip(example.targets().step_by(states.stride))
            {
                let row = row[tap * cache.hidden..][..cache.hidden].iter().map(|it| it.to_f32());
                let mean_square = row.clone().map(|it| it * it).sum::<f32>() / cache.hidden as f32;
                let scale = (mean_square + norm_eps).sqrt().recip();
                values.extend(row.map(|it| it * scale));
                labels.push(label);
                strides.push(states.stride);
            }
        }
        let states = Tensor::from_vec(values, (labels.len(), cache.hidden), &Device::Cpu)?;
        Ok(Self { states, labels, strides })
    }
}

/// Runs the model over the traces that the cache lacks. `load` is called only if there are any.
pub fn fill<'a>(
    cache: &StateCache,
    sets: impl Iterator<Item = &'a Dataset>,
    load: impl FnOnce() -> Result<Box<dyn Decoder>>,
) -> Result<()> {
    let mut missing = Vec::new();
    for (set, &place) in sets.flat_map(|set| set.places().iter().map(move |place| (set, place))) {
        missing.extend((!cache.has(&id(&set.read(place)?))).then_some((set, place)));
    }
    if missing.is_empty() {
        return Ok(());
    }
    let mut decoder = load()?;
    decoder.tap(&cache.layers)?;
    let mut progress = Progress::new("hidden states", 0, missing.len());
    for (set, place) in missing {
        compute(&mut *decoder, cache, &set.read(place)?)?;
        progress.advance();
    }
    Ok(())
}

/// A tap keeps a page of rows for each chunk, so a step takes several pages as chunks of their own.
fn compute(decoder: &mut dyn Decoder, cache: &StateCache, example: &Example) -> Result<()> {
    let (limits, sequence) = (decoder.limits(), Sequence::new(&example.input_ids));
    let mut targets = example.targets().map(|(position, _)| position).enumerate().peekable();
    let mut states = cache.empty();
    let chunks_per_step = limits.sequences.min(limits.outputs.min(limits.rows) / STASH_ROWS).max(1);
    for spans in sequence.spans(STASH_ROWS).chunks(chunks_per_step) {
        let chunks: Vec<_> = spans.iter().map(|it| sequence.chunk(it.clone(), it.len())).collect();
        let positions = spans[0].start..spans[spans.len() - 1].end;
        decoder.submit(&chunks)?;
        let samples = decoder.collect(&vec![Draw::default(); positions.len()])?;
        for (position, sample) in positions.zip(samples) {
            if let Some((index, _)) = targets.next_if(|target| target.1 == position) {
                states.offer(index, &sample.context("the model's output is not a number")?.states);
            }
        }
    }
    cache.write(&id(example), &states)
}

/// The paper's files name no solution. A name with other characters could leave the cache's folder.
fn id(example: &Example) -> String {
    let is_plain = |id: &String| id.chars().all(|it| it.is_ascii_hexdigit() || it == '-');
    let by_tokens = || digest(example.input_ids.iter().map(|token| token.to_le_bytes()));
    example.id.clone().filter(is_plain).unwrap_or_else(|| format!("{:016x}", by_tokens()))
}
