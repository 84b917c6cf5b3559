//! Every failure that a client sees, in OpenAI's shape and in Anthropic's.

use std::fmt::Display;

use axum::Json;
use axum::http::header::{CONNECTION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use terminator_engine::{Failure, Refusal};

pub type Result<T> = std::result::Result<T, ApiError>;

/// Messages may quote the request, which can be megabytes long.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    message: String,
    param: Option<String>,
    code: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
pub struct OpenAiError {
    pub error: OpenAiErrorDetail,
}

#[derive(Serialize, JsonSchema)]
pub struct OpenAiErrorDetail {
    pub message: String,
    pub r#type: &'static str,
    /// The path of the field at fault.
    pub param: Option<String>,
    pub code: Option<&'static str>,
}

#[derive(Serialize, JsonSchema)]
pub struct AnthropicError {
    r#type: &'static str,
    error: AnthropicErrorDetail,
}

#[derive(Serialize, JsonSchema)]
struct AnthropicErrorDetail {
    r#type: &'static str,
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: shortened(message), param: None, code: None }
    }

    pub fn invalid(field: impl Display, problem: impl Display) -> Self {
        let field = shortened(field);
        Self::new(StatusCode::BAD_REQUEST, format_args!("{field}: {problem}")).with_param(field)
    }

    /// LiteLLM knows this error by its first words, and LangChain by its code or "prompt is too long".
    pub fn too_long(field: &str, tokens: usize, context: usize) -> Self {
        let message = format!(
            "This model's maximum context length is {context} tokens. The prompt is too long: it \
             has at least {tokens} tokens, which leaves no room for a reply."
        );
        let error = Self::new(StatusCode::BAD_REQUEST, message);
        error.with_param(field).with_code("context_length_exceeded")
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn internal(message: impl Display) -> Self {
        tracing::error!("a request failed: {message}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// A grammar that meets a dead end or a limit is the caller's to mend, so no client should retry.
    pub fn failed(failure: Failure, grammar_field: &str) -> Self {
        match failure {
            Failure::EngineStopped => Self::unavailable(failure),
            Failure::Constraint(_) => Self::invalid(grammar_field, failure),
            Failure::NothingToSample => Self::internal(failure),
        }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn with_param(self, field: impl Into<String>) -> Self {
        Self { param: Some(field.into()), ..self }
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn openai(self) -> OpenAiError {
        let r#type = self.kind().unwrap_or("server_error");
        let Self { message, param, code, .. } = self;
        OpenAiError { error: OpenAiErrorDetail { message, r#type, param, code } }
    }

    pub fn anthropic(self) -> AnthropicError {
        let r#type = match self.status {
            StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
            StatusCode::SERVICE_UNAVAILABLE => "overloaded_error",
            _ => self.kind().unwrap_or("api_error"),
        };
        let error = AnthropicErrorDetail { r#type, message: self.message };
        AnthropicError { r#type: "error", error }
    }

    /// The reply, in the shape that clients of `path` expect.
    pub fn response(self, path: &str) -> Response {
        let status = self.status;
        let mut response = if speaks_anthropic(path) {
            (status, Json(self.anthropic())).into_response()
        } else {
            (status, Json(self.openai())).into_response()
        };
        let headers = match status {
            StatusCode::UNAUTHORIZED => vec![(WWW_AUTHENTICATE, "Bearer")],
            StatusCode::TOO_MANY_REQUESTS => vec![(RETRY_AFTER, "1")],
            // Behind a balancer of connections, only a new one can reach another replica.
            StatusCode::SERVICE_UNAVAILABLE => vec![(RETRY_AFTER, "1"), (CONNECTION, "close")],
            _ => Vec::new(),
        };
        for (name, value) in headers {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    /// The types that both shapes share; they name a fault of the server differently.
    fn kind(&self) -> Option<&'static str> {
        match self.status {
            StatusCode::UNAUTHORIZED => Some("authentication_error"),
            StatusCode::FORBIDDEN => Some("permission_error"),
            StatusCode::NOT_FOUND => Some("not_found_error"),
            StatusCode::TOO_MANY_REQUESTS => Some("rate_limit_error"),
            status => status.is_client_error().then_some("invalid_request_error"),
        }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::QueueFull => {
                Self::new(StatusCode::TOO_MANY_REQUESTS, refusal).with_code("queue_full")
            }
            Refusal::Stopped => Self::unavailable(refusal),
            Refusal::PromptTooLong { prompt, context } => Self::too_long("prompt", prompt, context),
            Refusal::Invalid { field, problem } => Self::invalid(field, problem),
        }
    }
}

pub fn speaks_anthropic(path: &str) -> bool {
    path.starts_with("/v1/messages")
}

fn shortened(text: impl Display) -> String {
    let mut text = text.to_string();
    if text.len() > MAX_MESSAGE_BYTES {
        text.replace_range(text.floor_char_boundary(MAX_MESSAGE_BYTES).., "...");
    }
    text
}
