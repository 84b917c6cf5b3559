//! A `oneOf` binds where no value can fit two branches, and is refused elsewhere.

use serde_json::{Value, json};
use terminator_text::Format;

use crate::grammar::{assert_format, refusal};

fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}

fn one_of(branches: &[Value]) -> Value {
    json!({"oneOf": branches})
}

#[test]
fn branches_that_differ_in_type_value_or_a_required_property_bind() {
    let tagged = |tag: Value| object(json!({"kind": tag}), &["kind"]);
    let only = |name: &str| object(json!({name: {"const": 1}}), &[name]);
    let kind = |tag| json!({"properties": {"kind": {"const": tag}}});
    let inherits = |tag| json!({"allOf": [tagged(json!({})), kind(tag)]});
    let many: Vec<_> = (0..1000).map(|tag| tagged(json!({"const": tag}))).collect();
    for (schema, good, bad) in [
        (one_of(&[json!({"type": "integer"}), json!({"type": ["string", "null"]})]), "null", "[]"),
        (one_of(&[json!({"const": 1}), json!({"enum": [2, "1"]})]), "2", "3"),
        (one_of(&[only("a"), only("b")]), r#"{"b":1}"#, r#"{"a":1,"b":1}"#),
        (one_of(&[inherits(1), inherits(2)]), r#"{"kind":2}"#, r#"{"kind":3}"#),
        (
            json!({"type": "object", "required": ["kind"], "oneOf": [kind(1), kind(2)]}),
            r#"{"kind":1}"#,
            "{}",
        ),
        (one_of(&many), r#"{"kind":999}"#, r#"{"kind":1000}"#),
    ] {
        assert_format(Format::JsonSchema(schema), &[good], &[bad]);
    }
}

/// `checks/test_schemas.py` has such unions from pydantic itself.
#[test]
fn a_discriminated_union_may_recur_and_always_has_its_tag() {
    let branches = json!([{"$ref": "#/$defs/Leaf"}, {"$ref": "#/$defs/Not"}]);
    let union = json!({"discriminator": {"propertyName": "op"}, "oneOf": branches});
    let leaf = object(json!({"op": {"const": "leaf", "default": "leaf"}}), &[]);
    let not = object(json!({"of": union, "op": {"const": "not", "default": "not"}}), &["of"]);
    assert_format(
        Format::JsonSchema(json!({"$defs": {"Leaf": leaf, "Not": not}, "$ref": "#/$defs/Not"})),
        &[r#"{"of":{"of":{"op":"leaf"},"op":"not"},"op":"not"}"#],
        &[r#"{"of":{},"op":"not"}"#],
    );
}

#[test]
fn a_union_that_is_written_out_in_each_of_its_many_branches_binds() {
    let branches: Vec<_> = (0..40).map(|op| json!({"$ref": format!("#/$defs/{op}")})).collect();
    let union = one_of(&branches);
    let node = |op| object(json!({"op": {"const": op}, "left": union, "right": union}), &["op"]);
    let nodes = Value::from_iter((0..40).map(|op| (op.to_string(), node(op))));
    assert_format(
        Format::JsonSchema(json!({"$defs": nodes, "$ref": "#/$defs/0"})),
        &[r#"{"op":0,"left":{"op":39}}"#],
        &[r#"{"op":0,"left":{"op":40}}"#],
    );
}

#[test]
fn branches_that_one_value_could_both_fit_are_refused() {
    let untyped = |tag| json!({"properties": {"kind": {"const": tag}}, "required": ["kind"]});
    let optional = |tag| object(json!({"kind": {"const": tag}}), &[]);
    let patterned =
        json!({"type": "object", "patternProperties": {"a": {}}, "additionalProperties": false});
    for branches in [
        [json!({"type": "integer"}), json!({"type": "number"})],
        [json!({"const": 1}), json!({"enum": [2, 1.0]})],
        [json!({"const": [1]}), json!({"const": [1.0]})],
        [json!({"type": "null"}), json!({"anyOf": [{"type": "string"}, {"type": "null"}]})],
        [untyped(1), untyped(2)],
        [optional(1), optional(2)],
        [object(json!({"a": {}}), &["a"]), patterned],
        // The server adds no `b` to the first, but the caller's schema allows one there.
        [object(json!({"a": {}}), &["a"]), object(json!({"a": {}, "b": {}}), &["a", "b"])],
    ] {
        let refusal = refusal(Format::JsonSchema(json!({"items": one_of(&branches)})));
        assert!(refusal.contains("#/items/oneOf might fit branch"), "{refusal}");
    }
}

#[test]
fn references_that_loop_or_lie_anywhere_are_followed_within_bounds() {
    let again = json!({"$ref": "#/components/a"});
    let knot = json!({"anyOf": vec![&again; 1000], "allOf": vec![&again; 1000]});
    let schema = json!({"$ref": "#/components/b", "components": {"a": knot, "b": {"oneOf": [again, {"type": "null"}]}}});
    assert!(refusal(Format::JsonSchema(schema)).contains("#/components/b/oneOf"));
}
