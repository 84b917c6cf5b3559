//! The proof that a `oneOf` may be enforced as an `anyOf`.
//!
//! A grammar can make a value fit one branch, but cannot keep it from fitting a second. So nothing
//! that may be written for one branch may satisfy another. llguidance has a proof of its own, but it
//! follows no `$ref`, and would see only the narrowed schema, while a caller validates with their own.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use serde_json::Value;

/// How many references and combinations are followed in a row.
const MAX_DEPTH: usize = 8;
/// For one schema. The widest `oneOf` that is allowed takes a few for each of its million pairs.
const MAX_STEPS: usize = 1 << 24;
/// Reading a subschema or a name takes memory, and many times as long as a comparison.
const STEPS_TO_READ: usize = 64;

/// All that a proof reads of the schema that holds the `oneOf`.
const PREMISES: [&str; 5] = ["oneOf", "type", "required", "const", "enum"];

/// As bits, in this order. An integer is a number.
const TYPES: [&str; 6] = ["object", "array", "string", "number", "boolean", "null"];
const OBJECT: u8 = 1;

/// `written` is the caller's schema `meant` with keywords added that narrow it.
pub fn check(written: &Value, meant: &Value) -> Result<(), String> {
    let proof = Proof { written, meant, steps: Cell::new(0), seen: RefCell::default() };
    proof.walk(written, meant).map_err(|(place, [one, other])| {
        if proof.steps.get() > MAX_STEPS {
            return format!(
                "the schema is too large to prove the branches of #{place}/oneOf apart: use `anyOf`"
            );
        }
        format!(
            "a value for branch {one} of #{place}/oneOf might fit branch {other} too, which no \
             grammar can rule out: use `anyOf`, or tell the branches apart by their `type` or by a \
             required property with a `const`"
        )
    })
}

struct Proof<'a> {
    /// The roots that references start from.
    written: &'a Value,
    meant: &'a Value,
    steps: Cell<usize>,
    /// The [`PREMISES`] of each proof so far. Pydantic writes a union out wherever it is used.
    seen: RefCell<HashSet<[[Option<&'a Value>; 5]; 2]>>,
}

/// Some of what holds for every value of a schema. Knowing less only makes a proof fail.
#[derive(Default)]
struct Outline<'a> {
    ruled_out_types: u8,
    values: Option<&'a [Value]>,
    required: Vec<&'a str>,
    /// Their own properties are not read.
    properties: HashMap<&'a str, Self>,
    has_no_other_properties: bool,
    /// If there are any, the value fits one of them too.
    alternatives: Vec<Self>,
}

impl<'a> Proof<'a> {
    /// Fails with the pointer to a schema and two of its branches. It looks under every key, since a
    /// reference may lead anywhere.
    fn walk(&self, written: &'a Value, meant: &'a Value) -> Result<(), (String, [usize; 2])> {
        if let Some(branches) = self.overlap(written, meant) {
            return Err((String::new(), branches));
        }
        for (key, inner) in meant.as_object().into_iter().flatten() {
            self.walk(&written[key], inner).map_err(|(at, it)| (format!("/{key}{at}"), it))?;
        }
        for (index, inner) in list(meant).iter().enumerate() {
            self.walk(&written[index], inner).map_err(|(at, it)| (format!("/{index}{at}"), it))?;
        }
        Ok(())
    }

    fn overlap(&self, written: &'a Value, meant: &'a Value) -> Option<[usize; 2]> {
        meant.get("oneOf")?;
        let premises = [written, meant].map(|schema| PREMISES.map(|key| schema.get(key)));
        if !self.seen.borrow_mut().insert(premises) {
            return None;
        }
        let (written, meant) =
            (self.branches(self.written, written), self.branches(self.meant, meant));
        let mut pairs =
            (0..written.len()).flat_map(|one| (0..meant.len()).map(move |other| [one, other]));
        pairs.find(|&[one, other]| one != other && !self.are_apart(&written[one], &meant[other]))
    }

    fn branches(&self, root: &'a Value, schema: &'a Value) -> Vec<Outline<'a>> {
        let outline = |branch| {
            let mut outline = Outline::default();
            self.read_own(&mut outline, schema);
            self.read(&mut outline, root, branch, MAX_DEPTH, true);
            outline
        };
        list(&schema["oneOf"]).iter().map(outline).collect()
    }

    fn read(
        &self,
        outline: &mut Outline<'a>,
        root: &'a Value,
        schema: &'a Value,
        depth: usize,
        with_properties: bool,
    ) {
        let read = |outline: &mut Outline<'a>, inner, with_properties| {
            if depth > 0 && self.spend(STEPS_TO_READ) {
                self.read(outline, root, inner, depth - 1, with_properties);
            }
        };
        if let Some(reference) = schema["$ref"].as_str() {
            // Drafts differ on whether the keywords beside a reference count.
            let target = reference.strip_prefix('#').and_then(|pointer| root.pointer(pointer));
            return read(outline, target.unwrap_or(&Value::Null), with_properties);
        }
        self.read_own(outline, schema);
        list(&schema["allOf"]).iter().for_each(|part| read(outline, part, with_properties));
        let properties = schema["properties"].as_object().map_or(0, |listed| listed.len());
        if with_properties && self.spend(properties * STEPS_TO_READ) {
            for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                read(outline.properties.entry(name).or_default(), property, false);
            }
            outline.has_no_other_properties |=
                schema["additionalProperties"] == false && schema["patternProperties"].is_null();
        }
        let alternatives = list(schema.get("oneOf").unwrap_or(&schema["anyOf"]));
        if outline.alternatives.is_empty() && self.spend(alternatives.len() * STEPS_TO_READ) {
            outline.alternatives.resize_with(alternatives.len(), Outline::default);
            for (outline, alternative) in outline.alternatives.iter_mut().zip(alternatives) {
                read(outline, alternative, with_properties);
            }
        }
    }

    /// Reads the keywords that hold no schema.
    fn read_own(&self, outline: &mut Outline<'a>, schema: &'a Value) {
        let listed = |key| schema.get(key).map(|it| it.as_array().map_or(one(it), Vec::as_slice));
        let (types, required) = (listed("type"), list(&schema["required"]));
        let values = schema.get("const").map(one).or(listed("enum"));
        let scanned = types.map_or(0, <[_]>::len) + values.map_or(0, <[_]>::len);
        if !self.spend(scanned + required.len() * STEPS_TO_READ) {
            return;
        }
        if let Some(types) = types {
            outline.ruled_out_types |= !type_bits(types.iter().filter_map(Value::as_str));
        }
        if let Some(values) = values {
            outline.ruled_out_types |= !type_bits(values.iter().map(type_of));
            outline.values = Some(values);
        }
        outline.required.extend(required.iter().filter_map(Value::as_str));
    }

    fn are_apart(&self, a: &Outline, b: &Outline) -> bool {
        let shared_types = type_bits(TYPES) & !a.ruled_out_types & !b.ruled_out_types;
        let by_value = |(a, b): (&[Value], &[Value])| {
            self.spend(a.len() * b.len()) && a.iter().all(|a| b.iter().all(|b| differ(a, b)))
        };
        let by_property = |name: &&str| {
            self.spend(1)
                && match (a.properties.get(name), b.properties.get(name)) {
                    (Some(a), Some(b)) => self.are_apart(a, b),
                    (in_a, in_b) => {
                        in_a.is_none() && a.has_no_other_properties
                            || in_b.is_none() && b.has_no_other_properties
                    }
                }
        };
        let by_cases = |split: &Outline, whole| {
            !split.alternatives.is_empty()
                && split.alternatives.iter().all(|case| self.are_apart(case, whole))
        };
        self.spend(1)
            && (shared_types == 0
                || a.values.zip(b.values).is_some_and(by_value)
                || shared_types == OBJECT && a.required.iter().chain(&b.required).any(by_property)
                || by_cases(a, b)
                || by_cases(b, a))
    }

    /// Whether there were that many steps left. Once there were not, every proof fails.
    fn spend(&self, steps: usize) -> bool {
        self.steps.set(self.steps.get().saturating_add(steps));
        self.steps.get() <= MAX_STEPS
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn one(value: &Value) -> &[Value] {
    std::slice::from_ref(value)
}

fn type_bits<'a>(names: impl IntoIterator<Item = &'a str>) -> u8 {
    let place =
        |name| TYPES.iter().position(|&it| it == name || (it, name) == ("number", "integer"));
    names.into_iter().filter_map(place).fold(0, |bits, place| bits | 1 << place)
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Object(_) => "object",
        Value::Array(_) => "array",
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    }
}

/// A schema takes 1 and 1.0 for the same, inside lists and objects too, so those are not compared.
fn differ(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() != b.as_f64(),
        (Value::Array(_), Value::Array(_)) | (Value::Object(_), Value::Object(_)) => false,
        _ => a != b,
    }
}
