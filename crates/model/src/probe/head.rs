//! The probe's head: linear layers with an activation between them, then a sigmoid.

use std::f32::consts::FRAC_1_SQRT_2;

use anyhow::Result;

use super::card::Size;
use crate::Weights;

/// Random weights give logits of about unit variance, so with this bias a random probe never votes.
const RANDOM_BIAS: f32 = -12.0;

#[derive(Clone, Copy)]
pub enum Activation {
    Gelu,
    Relu,
    Tanh,
}

pub struct HeadShape {
    /// At least 1.
    pub linears: usize,
    /// The width between two linears.
    pub width: usize,
    pub activation: Activation,
}

/// What follows the first linear's product. In the published probes that is one bias, so it runs on the host.
pub struct Tail {
    first_bias: Vec<f32>,
    /// Weights `[outputs, inputs]` and bias.
    linears: Vec<(Vec<f32>, Vec<f32>)>,
    activation: Activation,
}

impl Activation {
    fn apply(self, x: f32) -> f32 {
        match self {
            Self::Gelu => 0.5 * x * (1.0 + libm::erff(x * FRAC_1_SQRT_2)),
            // Unlike `max`, `clamp` keeps a NaN.
            Self::Relu => x.clamp(0.0, f32::INFINITY),
            Self::Tanh => x.tanh(),
        }
    }
}

impl HeadShape {
    pub const LINEAR: Self = Self { linears: 1, width: 1, activation: Activation::Gelu };
    pub const MLP: Self = Self { linears: 2, width: Size::MLP_WIDTH, ..Self::LINEAR };

    /// Its name in the state dict, where an activation and a dropout stand between two linears.
    pub fn linear(&self, index: usize) -> String {
        if self.linears == 1 { "network".into() } else { format!("network.{}", 3 * index) }
    }

    pub fn outputs(&self, index: usize) -> usize {
        if index + 1 == self.linears { 1 } else { self.width }
    }
}

impl Tail {
    pub fn load(weights: &Weights, shape: &HeadShape) -> Result<Self> {
        let values = |index, part, dimensions: &[usize]| {
            weights.values(&format!("{}.{part}", shape.linear(index)), dimensions, RANDOM_BIAS)
        };
        let bias = |index| values(index, "bias", &[shape.outputs(index)]);
        let linear = |index| {
            Ok((values(index, "weight", &[shape.outputs(index), shape.width])?, bias(index)?))
        };
        let linears = (1..shape.linears).map(linear).collect::<Result<_>>()?;
        Ok(Self { first_bias: bias(0)?, linears, activation: shape.activation })
    }

    /// One probability for each row of the first linear's `products`.
    pub fn scores(&self, products: &[f32]) -> Vec<f32> {
        products.chunks(self.first_bias.len()).map(|row| self.score(row)).collect()
    }

    fn score(&self, products: &[f32]) -> f32 {
        let mut x: Vec<f32> = products.iter().zip(&self.first_bias).map(|(x, b)| x + b).collect();
        for (weights, bias) in &self.linears {
            x.iter_mut().for_each(|x| *x = self.activation.apply(*x));
            let product = |row: &[f32]| row.iter().zip(&x).map(|(w, x)| w * x).sum::<f32>();
            x = weights.chunks(x.len()).zip(bias).map(|(row, bias)| product(row) + bias).collect();
        }
        // An overflow must not pass for certainty.
        if x[0].is_finite() { 1.0 / (1.0 + (-x[0]).exp()) } else { f32::NAN }
    }
}
