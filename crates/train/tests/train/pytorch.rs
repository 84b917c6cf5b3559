//! Training against PyTorch's, as scripts/train_fixtures.py recorded it.

use candle_core::{Device, Tensor};
use tempfile::TempDir;
use terminator_train::{Named, Trainer};

use crate::fixture::{Tiny, path};

/// Both sides are f32, and differ only in the order of their sums.
const TOLERANCE: f32 = 1e-4;

fn expected(model: &str) -> Named {
    candle_core::safetensors::load(path(&format!("{model}.safetensors")), &Device::Cpu).unwrap()
}

fn assert_close(name: &str, actual: &Tensor, expected: &Tensor) {
    let size = |x: &Tensor| x.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    let error = size(&(actual - expected).unwrap()).unwrap() / size(expected).unwrap();
    assert!(error < TOLERANCE, "{name} is off by {error}");
}

fn check_first_step(model: &str, chunk_rows: usize) {
    let (tiny, mut expected) = (Tiny::open(model), expected(model));
    let (traces, mut decoder) = (tiny.traces(), tiny.model());
    let class_weights = traces.class_weights().unwrap();
    let trainer = Trainer::new(&mut decoder, &tiny.0.config, tiny.probe(), class_weights);
    let mut trainer = Trainer { chunk_rows, ..trainer };
    let examples = traces.places().iter().map(|&place| traces.read(place));
    let (loss, gradients) = trainer.gradients(examples).unwrap();

    let mut actual = trainer.probe.name("", &gradients).unwrap();
    actual.insert("loss".into(), Tensor::new(loss as f32, &Device::Cpu).unwrap());
    expected.remove("figures");
    assert_eq!(actual.len(), expected.len());
    for (name, expected) in &expected {
        assert_close(name, &actual[name], expected);
    }
}

#[test]
fn a_step_has_its_loss_and_gradients() {
    check_first_step("qwen3", 128);
    check_first_step("ministral", 128);
}

/// Some chunks hold only prompt, and with 11 rows the last one of two traces has a single row.
#[test]
fn so_has_a_step_in_chunks() {
    check_first_step("qwen3", 16);
    check_first_step("ministral", 11);
}

#[test]
fn twenty_steps_end_at_its_validation_figures() {
    let (tiny, out) = (Tiny::open("ministral"), TempDir::new().unwrap());
    let load = || Ok((Box::new(tiny.model()) as _, tiny.probe()));
    let card = tiny.run(20, 3).execute(out.path(), &tiny.0.config, None, load).unwrap();
    let figures = card.validation.unwrap();
    let figures = [figures.loss, figures.accuracy, figures.macro_f1].map(|figure| figure as f32);
    let figures = Tensor::new(&figures, &Device::Cpu).unwrap();
    assert_close("validation", &figures, &expected("ministral")["figures"]);
}
