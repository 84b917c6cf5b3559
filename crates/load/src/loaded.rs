//! A model's way onto a device.

use anyhow::Result;
use terminator_model::{Decoder, Footprint, Model, Package};
use terminator_ops::Capacity;
use terminator_step::Limits;

use crate::ModelArgs;
use crate::device::{Device, Job};

/// A model that is ready to run.
pub struct Loaded {
    pub executor: Box<dyn Decoder>,
    /// Which device, and why that one.
    pub device: String,
    pub footprint: Footprint,
    /// How much of the KV cache the prefixes of finished requests may keep.
    pub idle_cache_tokens: usize,
}

impl ModelArgs {
    pub fn load(&self, package: &Package) -> Result<Loaded> {
        self.device.run(Load { args: self, package })
    }
}

struct Load<'a> {
    args: &'a ModelArgs,
    package: &'a Package,
}

impl Job for Load<'_> {
    type Output = Loaded;

    fn on(self, device: impl Device) -> Result<Loaded> {
        let (Self { args, package }, room) = (self, device.room()?);
        let (probe, precision) = (package.probe.as_ref(), args.precision());
        let footprint = |config| Footprint::new(config, probe, precision, room.storage);
        // A model that cannot fit is refused before it is downloaded.
        args.sizes.fit(&package.config, footprint(&package.config), &room)?;
        let geometry = &package.config.geometry;
        let Limits { rows, outputs, vocabulary, .. } =
            args.sizes.ceiling(&package.config, room.step);
        let backend = device.backend(geometry, Capacity { rows, outputs, vocabulary })?;
        device.verify(&package.config, precision)?;

        let weights = args.weights(package)?;
        let config = weights.settle(&package.config)?;
        let footprint = footprint(&config);
        let limits = args.sizes.fit(&config, footprint, &room)?;
        if args.sizes.max_model_len.is_none() && limits.context < config.context {
            tracing::warn!(
                "the context is {} tokens, not the model's {}: the KV cache holds no more",
                limits.context,
                config.context
            );
        }
        let model = Model::load(backend, &config, &weights, probe, precision, limits)?;
        let idle_cache_tokens = args.sizes.idle_cache_tokens(limits, &room);
        Ok(Loaded { executor: Box::new(model), device: room.device, footprint, idle_cache_tokens })
    }
}
