//! The fields that say whether the model thinks, and when its thought is cut.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use terminator_engine::{ExitMode, Phase, Thinking};

use crate::Config;
use crate::body::Body;
use crate::error::{ApiError, Result};
use crate::fields::{Integer, Real};

const MAX_WINDOW: i64 = 4096;

#[derive(Deserialize, JsonSchema)]
pub struct ThinkingOptions {
    /// Wins over `chat_template_kwargs.early_exit`.
    early_exit: Option<EarlyExit>,
    chat_template_kwargs: Option<TemplateSettings>,
    pub reasoning_effort: Option<Effort>,
    /// The most thinking tokens to keep; -1 is unlimited. The smallest of the three budgets holds.
    pub thinking_token_budget: Option<Integer<-1>>,
    reasoning_budget_tokens: Option<Integer<-1>>,
    thinking_budget_tokens: Option<Integer<-1>>,
    #[serde(skip)]
    variables: Map<String, Value>,
}

/// The chat template's variables. The server itself reads these two.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
struct TemplateSettings {
    enable_thinking: Option<bool>,
    early_exit: Option<EarlyExit>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct EarlyExit {
    mode: Option<Mode>,
    /// A score above this is a vote to exit.
    threshold: Option<Real<0, 1>>,
    /// The thought is cut when more than half of this many tokens vote.
    window: Option<Integer<1, MAX_WINDOW>>,
    /// Forced at a cut, before the closing marker.
    message: Option<String>,
    return_scores: Option<bool>,
    /// Cuts the thought early enough to leave this many tokens of the limit for the answer.
    answer_room: Option<Integer<1>>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    On,
    Off,
    Observe,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl ThinkingOptions {
    pub fn read(body: &Body) -> Result<Self> {
        // serde would read a list as a struct's fields in order.
        let objects = ["early_exit", "chat_template_kwargs", "chat_template_kwargs.early_exit"];
        if let Some(field) = objects.iter().find(|field| body.field(field).is_array()) {
            return Err(ApiError::invalid(field, "must be an object"));
        }
        let mut variables =
            body.field("chat_template_kwargs").as_object().cloned().unwrap_or_default();
        variables.retain(|name, value| name != "early_exit" && !value.is_null());
        Ok(Self { variables, ..body.read()? })
    }

    /// For the chat template.
    pub fn variables(&self) -> Map<String, Value> {
        let mut variables = self.variables.clone();
        if self.is_off() {
            variables.insert("enable_thinking".into(), false.into());
        }
        variables
    }

    pub fn is_off(&self) -> bool {
        let explicit = self.chat_template_kwargs.as_ref().and_then(|it| it.enable_thinking);
        !explicit.unwrap_or(self.reasoning_effort != Some(Effort::None))
    }

    pub fn mentions_exit(&self) -> bool {
        self.early_exit().is_some() || self.reasoning_effort.is_some_and(|it| it != Effort::None)
    }

    pub fn returns_scores(&self) -> bool {
        self.early_exit().is_some_and(|exit| exit.return_scores == Some(true))
    }

    /// `None` for a model that does not think. `usual` is the mode of a request that names none.
    /// The caller sets `start` for each prompt.
    pub fn thinking(&self, config: &Config, usual: ExitMode) -> Result<Option<Thinking>> {
        let unset = EarlyExit::default();
        let exit = self.early_exit().unwrap_or(&unset);
        let mode = self.mode(exit.mode, usual, config.engine.limits().has_probe)?;
        let message = config.forced_tokens(exit.message.as_ref().unwrap_or(&config.exit.message));
        let message =
            message.map_err(|problem| ApiError::invalid("early_exit.message", problem))?;
        let Some(markers) = config.text.thought_markers() else { return Ok(None) };

        let patience = self.reasoning_effort.map_or(1.0, Effort::patience);
        let threshold = match (exit.threshold, config.exit.threshold) {
            (Some(explicit), _) => explicit.0,
            (None, usual) if patience == 1.0 => usual,
            (None, usual) => usual * patience / (usual * patience + (1.0 - usual)),
        };
        let window = (config.exit.window as f32 * patience).ceil() as usize;
        let budgets =
            [self.thinking_token_budget, self.reasoning_budget_tokens, self.thinking_budget_tokens];
        let budget = budgets.into_iter().flatten().filter_map(Integer::count).min();
        // A template may open the thought whatever it is told, which then closes at once.
        let (budget, message) =
            if self.is_off() { (Some(0), Vec::new()) } else { (budget, message) };
        Ok(Some(Thinking {
            open: markers.open,
            close: markers.close,
            start: Phase::Before,
            mode,
            threshold,
            window: exit.window.and_then(Integer::count).unwrap_or(window),
            return_scores: self.returns_scores(),
            budget,
            answer_room: exit.answer_room.and_then(Integer::count),
            message,
            call: config.text.call_format(),
            spelling: config.text.tokenizer().clone(),
        }))
    }

    fn early_exit(&self) -> Option<&EarlyExit> {
        let carried = || self.chat_template_kwargs.as_ref()?.early_exit.as_ref();
        self.early_exit.as_ref().or_else(carried)
    }

    fn mode(&self, asked: Option<Mode>, usual: ExitMode, has_probe: bool) -> Result<ExitMode> {
        let no_probe = |field| Err(ApiError::invalid(field, "this server has no probe"));
        match asked {
            Some(Mode::On | Mode::Observe) if !has_probe => no_probe("early_exit.mode"),
            _ if self.returns_scores() && !has_probe => no_probe("early_exit.return_scores"),
            Some(Mode::On) => Ok(ExitMode::On),
            Some(Mode::Observe) => Ok(ExitMode::Observe),
            None if has_probe => Ok(usual),
            Some(Mode::Off) | None => Ok(ExitMode::Off),
        }
    }
}

impl Effort {
    /// Multiplies the window, and the odds that the threshold stands for.
    fn patience(self) -> f32 {
        match self {
            Self::Minimal => 0.25,
            Self::Low => 0.5,
            Self::None | Self::Medium => 1.0,
            Self::High => 2.0,
            Self::Xhigh => 4.0,
            Self::Max => 8.0,
        }
    }
}
