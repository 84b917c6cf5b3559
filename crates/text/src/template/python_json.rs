//! `tojson` as transformers defines it: Python's `json.dumps`, with no HTML escaping.

use std::fmt::Write;

use minijinja::value::{Kwargs, Serde};
use minijinja::{Error, ErrorKind};
use serde_json::{Number, Value};

pub fn tojson(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let separators: Option<Serde<(String, String)>> = options.get("separators")?;
    let usual_comma = if indent.is_some() { "," } else { ", " };
    let (comma, colon) = separators.map_or((usual_comma.into(), ": ".into()), |given| given.0);
    let ascii = options.get::<Option<bool>>("ensure_ascii")? == Some(true);

    let mut value = serde_json::to_value(value)
        .map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    options.assert_all_used()?;

    let mut writer = Writer { text: String::new(), indent, comma, colon, ascii };
    writer.value(&value, 0);
    Ok(writer.text)
}

/// `json.dumps` with its usual separators.
pub fn dumps(value: &Value) -> String {
    let (comma, colon) = (", ".into(), ": ".into());
    let mut writer = Writer { text: String::new(), indent: None, comma, colon, ascii: false };
    writer.value(value, 0);
    writer.text
}

struct Writer {
    text: String,
    indent: Option<usize>,
    comma: String,
    colon: String,
    ascii: bool,
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) {
        match value {
            Value::Array(items) => {
                self.container(['[', ']'], items.iter().map(|item| (None, item)), depth)
            }
            Value::Object(map) => {
                self.container(['{', '}'], map.iter().map(|(key, item)| (Some(key), item)), depth)
            }
            Value::String(text) => self.string(text),
            Value::Number(number) => self.text += &python_number(number),
            Value::Null | Value::Bool(_) => self.text += &value.to_string(),
        }
    }

    fn container<'a>(
        &mut self,
        [open, close]: [char; 2],
        items: impl ExactSizeIterator<Item = (Option<&'a String>, &'a Value)>,
        depth: usize,
    ) {
        let count = items.len();
        self.text.push(open);
        for (index, (key, item)) in items.enumerate() {
            self.new_line(depth + 1);
            if let Some(key) = key {
                self.string(key);
                self.text += &self.colon;
            }
            self.value(item, depth + 1);
            if index + 1 < count {
                self.text += &self.comma;
            } else {
                self.new_line(depth);
            }
        }
        self.text.push(close);
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = self.indent {
            self.text.push('\n');
            self.text += &" ".repeat(indent * depth);
        }
    }

    fn string(&mut self, text: &str) {
        for character in Value::from(text).to_string().chars() {
            if self.ascii && character > '~' {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    let _ = write!(self.text, "\\u{unit:04x}");
                }
            } else {
                self.text.push(character);
            }
        }
    }
}

/// Both languages switch to an exponent at the same sizes, but Python gives it a sign and two digits.
pub fn python_number(number: &Number) -> String {
    let Some(float) = number.as_f64().filter(|_| number.is_f64()) else {
        return number.to_string();
    };
    let text = format!("{float:?}");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}
