//! The loader and the model against transformers, on what scripts/model_fixtures.py wrote.

mod candle;
mod configs;
mod fixture;
mod numbers;
mod packages;
mod refusals;
