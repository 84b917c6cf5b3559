//! The arguments that name a model, and its way onto a device. Every command that runs one uses them.

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Map, Value};
use terminator_engine::Sampling;
use terminator_model::{
    Decoder, Files, Footprint, Generation, Model, Overrides, Package, Preset, Weights,
};
use terminator_ops::{Capacity, Precision};
use terminator_step::Limits;
use terminator_text::Text;

use crate::demo;
use crate::device::{Device, DeviceArgs, Job};
use crate::sizing::SizeArgs;
use crate::values::json_object;

#[derive(Args, Clone)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    #[arg(help = format!(
        "A folder, a hub id, a probe package such as acnagle/Terminator-Qwen3-8B, or a preset: {} \
         [default: the bundled demo]",
        Preset::names()
    ))]
    pub model: Option<String>,

    /// The probe that ends thoughts early; `none` for no probe, `dummy` for a random one that
    /// never votes, for timing [default: the package's or preset's]
    #[arg(long, value_name = "FILE|DIR|HUB_ID")]
    pub probe: Option<String>,

    /// Stores the decoder's layers and output head in 8 bits, made at load
    #[arg(long, value_enum, default_value = "none")]
    pub quantization: Quantization,

    /// `dummy` makes seeded random weights of the config's shape, for timing
    #[arg(long, value_enum, default_value = "auto")]
    pub load_format: LoadFormat,

    /// Keys that replace those of the model's config.json, such as rope_scaling for YaRN
    #[arg(long, value_name = "JSON", value_parser = json_object)]
    pub hf_overrides: Option<Map<String, Value>>,

    #[command(flatten)]
    pub device: DeviceArgs,

    #[command(flatten)]
    pub sizes: SizeArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Quantization {
    None,
    Int8,
    Fp8,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LoadFormat {
    #[value(alias = "safetensors")]
    Auto,
    Dummy,
}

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
    /// Finds the model and its probe and checks them. It leaves the weights to [`Self::load`].
    pub fn open(&self) -> Result<Package> {
        let config = self.hf_overrides.clone().unwrap_or_default();
        let overrides = Overrides { probe: self.probe.clone(), config };
        match &self.model {
            Some(name) => Package::open(name, &overrides),
            None => Package::from_files(demo::NAME, demo::FILES, &overrides),
        }
    }

    /// For the commands that make a probe.
    pub fn without_probe(&self) -> Result<Self> {
        let is_named = self.probe.as_ref().is_some_and(|probe| probe != "none");
        ensure!(!is_named, "this command runs the model alone, so it takes no --probe");
        Ok(Self { probe: Some("none".into()), ..self.clone() })
    }

    pub fn is_demo(&self) -> bool {
        self.model.is_none()
    }

    pub fn load(&self, package: &Package) -> Result<Loaded> {
        self.device.run(Load { args: self, package })
    }

    pub fn weights(&self, package: &Package) -> Result<Weights> {
        match self.load_format {
            LoadFormat::Auto => Weights::open(&package.files),
            LoadFormat::Dummy => Ok(Weights::random()),
        }
    }

    pub fn precision(&self) -> Precision {
        match self.quantization {
            Quantization::None => Precision::Bf16,
            Quantization::Int8 => Precision::Int8,
            Quantization::Fp8 => Precision::Fp8,
        }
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

/// Reads the text files now, so that a missing one is found before the weights are fetched, and
/// leaves the slow part, parsing them, to the closure.
pub fn read_text<'a>(
    files: &'a Files,
    generation: &'a Generation,
) -> Result<impl FnOnce() -> Result<Text> + Send + 'a> {
    let optional = |name| files.find(name)?.map(|blob| blob.bytes()).transpose();
    let tokenizer = files.open("tokenizer.json")?.bytes()?;
    let tokenizer_config = optional("tokenizer_config.json")?;
    let chat_template = optional("chat_template.jinja")?;
    let chat_template_json = optional("chat_template.json")?;
    Ok(move || {
        let contents = terminator_text::Files {
            tokenizer: &tokenizer,
            tokenizer_config: tokenizer_config.as_deref(),
            chat_template: chat_template.as_deref(),
            chat_template_json: chat_template_json.as_deref(),
        };
        Text::load(&contents, generation.end_tokens())
            .with_context(|| format!("cannot load the tokenizer and chat template of {files}"))
    })
}

/// What the model leaves unsaid takes OpenAI's default.
pub fn sampling(generation: &Generation) -> Sampling {
    Sampling {
        temperature: generation.temperature.unwrap_or(1.0),
        top_k: generation.top_k.filter(|&count| count > 0).map(|count| count as usize),
        top_p: generation.top_p.filter(|&mass| mass != 1.0),
        min_p: generation.min_p.unwrap_or(0.0),
        repetition_penalty: generation.repetition_penalty.unwrap_or(1.0),
        ..Sampling::default()
    }
}
