//! What SmolLM3's template decides for itself, and what it leaves to its caller.

use serde_json::{Value, json};

use super::python_json::dumps;
use crate::{Message, Role};

pub const THINKING_OFF: &str = "/no_think";
const THINKING_ON: &str = "/think";

/// Whether the system message switches thinking on or off. The template obeys it over `enable_thinking`.
pub fn thinking_switch(messages: &[Message]) -> Option<bool> {
    let system = messages.first().filter(|first| first.role == Role::System)?;
    let says = |switch| system.content.iter().any(|part| part.contains(switch));
    if says(THINKING_OFF) { Some(false) } else { says(THINKING_ON).then_some(true) }
}

/// The template drops a turn's `tool_calls`, so they follow its text in the form that the model writes.
pub fn text_with_calls(text: String, calls: &[Value]) -> String {
    let written = calls.iter().map(|call| {
        let function = &call["function"];
        let call = json!({"name": function["name"], "arguments": function["arguments"]});
        format!("<tool_call>\n{}\n</tool_call>", dumps(&call))
    });
    let parts = Some(text).filter(|text| !text.is_empty()).into_iter().chain(written);
    parts.collect::<Vec<_>>().join("\n")
}
