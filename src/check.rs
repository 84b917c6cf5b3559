//! The `check` command: the start-up check of the kernels, at a model's full size.

use anyhow::{Context, Result};
use clap::Args;
use terminator_load::ModelArgs;
use terminator_load::device::{Device, Job};
use terminator_ops::check::{Check, TOLERANCE};

#[derive(Args)]
pub struct CheckArgs {
    /// The model's heads in a narrow layer, as before serving on a GPU
    #[arg(long)]
    quick: bool,

    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: &CheckArgs) -> Result<()> {
    let config = args.model.open()?.config;
    let check = |layer| {
        let quick = Check::quick(&config.geometry, layer, args.model.precision());
        let (geometry, vocabulary) = (config.geometry.clone(), config.vocabulary);
        if args.quick { quick } else { Check { geometry, vocabulary, context: 2000, ..quick } }
    };
    args.model.device.run(Checks(config.kinds_of_layer().map(check).collect()))
}

/// One for each kind of layer that the model has.
struct Checks(Vec<Check>);

impl Job for Checks {
    type Output = ();

    fn on(self, device: impl Device) -> Result<()> {
        let (name, mut error) = (device.room()?.device, 0.0_f32);
        for check in self.0 {
            let backend = device.backend(&check.geometry, check.capacity())?;
            error = error.max(check.run(backend).with_context(|| format!("failed on {name}"))?);
        }
        println!("passed on {name}: largest error {error:.4}, allowed {TOLERANCE}");
        Ok(())
    }
}
