//! A probe with no decoder layer: a norm, then one linear or two, on a single token's hidden state.

use std::f64::consts::PI;

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor, Var};
use candle_nn::{AdamW, Linear, Module, Optimizer, ParamsAdamW};
use serde::Serialize;
use terminator_lab::StateCache;
use terminator_model::card::{Size, Validation};
use terminator_step::mix;

use crate::loss::Tally;
use crate::states::Rows;
use crate::{Dataset, Named};

/// The strengths of the L2 penalty that are tried. A few dozen thoughts need the strongest.
const PENALTIES: [f64; 4] = [1.0, 0.1, 0.01, 0.0001];
const BATCH: usize = 256;
const EPOCHS: usize = 4;
const STEPS: (usize, usize) = (200, 2000);

pub struct Head {
    pub choice: Choice,
    /// Everything that was tried, for the card.
    pub candidates: Vec<Choice>,
    pub tensors: Named,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Choice {
    pub input_layer: usize,
    pub size: Size,
    pub penalty: f64,
    pub validation: Option<Validation>,
}

/// One layer's rows, with the mean and spread that standardise each of their values.
struct Data {
    input_layer: usize,
    train: Rows,
    validation: Option<Rows>,
    mean: Tensor,
    inverse_spread: Tensor,
}

impl Head {
    /// The head of one of `sizes` with the lowest validation loss. The first size chooses the layer.
    /// With nothing to validate on, it is a middle layer and a middling penalty.
    pub fn best(
        train: &Dataset,
        validation: Option<&Dataset>,
        cache: &StateCache,
        sizes: &[Size],
        norm_eps: f32,
    ) -> Result<Self> {
        let class_weights = train.class_weights()?;
        let middle = cache.layers.len() / 2;
        let (mut taps, penalties, sizes) = match validation {
            Some(_) => (0..cache.layers.len(), &PENALTIES[..], sizes),
            None => (middle..middle + 1, &PENALTIES[1..2], &sizes[..1]),
        };
        let (mut best, mut candidates) = (None::<(usize, Choice, Named)>, Vec::new());
        for &size in sizes {
            for tap in taps {
                let read = |set| Rows::read(set, cache, tap, norm_eps);
                let data =
                    Data::new(cache.layers[tap], read(train)?, validation.map(read).transpose()?)?;
                for &penalty in penalties {
                    let (choice, tensors) = data.learn(size, penalty, class_weights)?;
                    candidates.push(choice);
                    if best.as_ref().is_none_or(|best| choice.loss() < best.1.loss()) {
                        best = Some((tap, choice, tensors));
                    }
                }
            }
            taps = best.as_ref().map_or(0..0, |best| best.0..best.0 + 1);
        }
        let (_, choice, tensors) = best.context("no size of head was asked for")?;
        Ok(Self { choice, candidates, tensors })
    }
}

impl Choice {
    /// Infinite if it was not validated, or diverged.
    pub fn loss(&self) -> f64 {
        self.validation.map(|it| it.loss).filter(|loss| !loss.is_nan()).unwrap_or(f64::INFINITY)
    }
}

impl Data {
    fn new(input_layer: usize, train: Rows, validation: Option<Rows>) -> Result<Self> {
        // Products with a row of ones sum the columns far faster than a reduction does.
        let count = train.labels.len();
        let shares = Tensor::full(1.0 / count as f32, (1, count), &Device::Cpu)?;
        let mean = shares.matmul(&train.states)?;
        let variance = (shares.matmul(&train.states.sqr()?)? - mean.sqr()?)?;
        let inverse_spread = as_served(&(variance.relu()? + 1e-4)?.powf(-0.5)?)?;
        Ok(Self { input_layer, train, validation, mean, inverse_spread })
    }

    fn learn(&self, size: Size, penalty: f64, class_weights: [f64; 2]) -> Result<(Choice, Named)> {
        let (count, hidden) = self.train.states.dims2()?;
        let widths =
            if size == Size::Mlp { &[hidden, Size::MLP_WIDTH, 1][..] } else { &[hidden, 1] };
        let variables: Vec<_> = widths.windows(2).map(new_linear).collect::<Result<_>>()?;
        let linear =
            |[weight, bias]: &[Var; 2]| Linear::new((**weight).clone(), Some((**bias).clone()));
        let mut linears: Vec<_> = variables.iter().map(linear).collect();
        let settings = ParamsAdamW { weight_decay: 0.0, ..ParamsAdamW::default() };
        let mut optimiser = AdamW::new(variables.concat(), settings)?;

        let steps = (EPOCHS * count / BATCH).clamp(STEPS.0, STEPS.1);
        for step in 0..steps {
            let picks =
                (step * BATCH..).take(BATCH).map(|it| (mix(it as u64) % count as u64) as u32);
            let x = self
                .train
                .states
                .index_select(&Tensor::from_iter(picks.clone(), &Device::Cpu)?, 0)?;
            let x = x.broadcast_sub(&self.mean)?.broadcast_mul(&self.inverse_spread)?;
            let logits = forward(&linears, &x)?;
            let mut tally = Tally::new(class_weights);
            let labelled = logits.to_vec1()?.into_iter().zip(picks);
            let slopes =
                labelled.map(|(logit, row)| tally.add(logit, self.train.labels[row as usize]));
            // By the chain rule, this mean has the gradients of the loss.
            let mut loss = (Tensor::from_iter(slopes, &Device::Cpu)? * logits)?.mean_all()?;
            for linear in &linears {
                loss = (loss + linear.weight().sqr()?.sum_all()? * (penalty / 2.0))?;
            }
            let decay = (1.0 + (PI * step as f64 / steps as f64).cos()) / 2.0;
            optimiser.set_learning_rate(0.1 / (hidden as f64).sqrt() * decay);
            optimiser.backward_step(&loss)?;
        }

        // The norm's weights take over the spread, and the first bias the mean.
        let weight = as_served(&linears[0].weight().detach())?;
        let shift = (&self.mean * &self.inverse_spread)?.matmul(&weight.t()?)?.squeeze(0)?;
        linears[0] = Linear::new(weight, Some((variables[0][1].as_detached_tensor() - shift)?));
        let validate = |rows| self.validate(&linears, rows, class_weights);
        let validation = self.validation.as_ref().map(validate).transpose()?;
        Ok((
            Choice { input_layer: self.input_layer, size, penalty, validation },
            self.name(&linears)?,
        ))
    }

    fn validate(
        &self,
        linears: &[Linear],
        rows: &Rows,
        class_weights: [f64; 2],
    ) -> Result<Validation> {
        let logits =
            forward(linears, &rows.states.broadcast_mul(&self.inverse_spread)?)?.to_vec1()?;
        let mut tally = Tally::new(class_weights);
        for ((logit, &label), &stride) in logits.into_iter().zip(&rows.labels).zip(&rows.strides) {
            (0..stride).for_each(|_| _ = tally.add(logit, label));
        }
        Ok(tally.figures())
    }

    /// Under the names of the published probes.
    fn name(&self, linears: &[Linear]) -> Result<Named> {
        let mut named = Named::from([("norm.weight".into(), self.inverse_spread.squeeze(0)?)]);
        for (index, linear) in linears.iter().enumerate() {
            let name = if linears.len() == 1 {
                "network".into()
            } else {
                format!("network.{}", 3 * index)
            };
            named.insert(format!("{name}.weight"), linear.weight().detach());
            named.extend(linear.bias().map(|bias| (format!("{name}.bias"), bias.detach())));
        }
        Ok(named)
    }
}

/// Weights and a bias from `widths[0]` values to `widths[1]`. The weights are small, and seeded.
fn new_linear(widths: &[usize]) -> Result<[Var; 2]> {
    let (inputs, outputs) = (widths[0], widths[1]);
    let uniform =
        |index| mix(index as u64) as i64 as f32 / i64::MAX as f32 / (inputs as f32).sqrt();
    let weight = Var::from_vec(
        (0..inputs * outputs).map(uniform).collect(),
        (outputs, inputs),
        &Device::Cpu,
    )?;
    Ok([weight, Var::zeros(outputs, DType::F32, &Device::Cpu)?])
}

/// `[rows]`.
fn forward(linears: &[Linear], x: &Tensor) -> Result<Tensor> {
    let first = linears[0].forward(x)?;
    let logits = linears[1..].iter().try_fold(first, |x, linear| linear.forward(&x.gelu_erf()?))?;
    Ok(logits.flatten_all()?)
}

/// Rounded to bf16 as a backend will, so that the bias makes up for the mean exactly.
fn as_served(values: &Tensor) -> Result<Tensor> {
    Ok(values.to_dtype(DType::BF16)?.to_dtype(DType::F32)?)
}
