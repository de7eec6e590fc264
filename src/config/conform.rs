//! Gives the tree of text the types that the schema asks for, and names every key that will not take one.

use serde_json::Value;

use super::problems::Problems;
use super::sources::parse_yaml;
use super::values::{complaint, whole_number};

/// `None` leaves the key at its default.
pub(super) fn conform(value: Value, schema: &Value, key: &str, problems: &mut Problems) -> Option<Value> {
    let alternatives = alternatives(schema);
    // A variable gives a list or a map as one line of YAML.
    let structured = alternatives.iter().any(|schema| allows(schema, "object") || allows(schema, "array"));
    let value = match value.as_str().map(str::trim_start) {
        Some(text) if structured && text.starts_with(['[', '{']) => parse_yaml(text).unwrap_or(value),
        _ => value,
    };
    // Elsewhere an empty value is an unset one. A condition that vanished would make its route take every record.
    if schema["x-condition"] == true && is_blank(&value) {
        problems.add(key, "is empty, in whole or in part; give the condition a value, or leave it out");
        return None;
    }
    let schema =
        alternatives.iter().find(|schema| allows(schema, "object") == value.is_object()).unwrap_or(&alternatives[0]);
    let result = match value {
        Value::Null => return None,
        Value::String(text) if text.is_empty() => return None,
        Value::Object(map) if allows(schema, "object") => Ok(object(map, schema, key, problems)),
        Value::Array(items) if allows(schema, "array") => Ok(array(items, schema, key, problems)),
        Value::String(text) if allows(schema, "array") && allows(schema, "string") => {
            Ok(array(split_commas(&text), schema, key, problems))
        }
        _ if allows(schema, "object") => Err("expected keys with values".into()),
        _ if allows(schema, "array") => Err("expected a list".into()),
        Value::String(text) => scalar(text, schema),
        _ => Err("expected a single value".into()),
    };
    result.map_err(|what| problems.add(key, what)).ok()
}

pub(super) fn alternatives(schema: &Value) -> &[Value] {
    schema["anyOf"].as_array().map_or(std::slice::from_ref(schema), Vec::as_slice)
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Object(map) => map.is_empty() || map.iter().any(|(name, value)| name.is_empty() || is_blank(value)),
        _ => false,
    }
}

fn allows(schema: &Value, kind: &str) -> bool {
    schema["type"] == kind || schema["type"].as_array().is_some_and(|kinds| kinds.iter().any(|own| own == kind))
}

fn object(map: serde_json::Map<String, Value>, schema: &Value, key: &str, problems: &mut Problems) -> Value {
    let entries = map.into_iter().filter_map(|(name, value)| {
        // `{password:secret}`, without its space, is all key.
        let shown = name.split_inclusive([':', '=']).next().unwrap_or_default();
        let key = if key.is_empty() { shown.into() } else { format!("{key}.{shown}") };
        let value = match (&schema["properties"][&name], &schema["additionalProperties"]) {
            (own @ Value::Object(_), _) => conform(value, own, &key, problems),
            (_, Value::Object(_)) if value == "" => Some(value),
            (_, any @ Value::Object(_)) => conform(value, any, &key, problems),
            _ => {
                let known = schema["properties"].as_object().into_iter().flat_map(|known| known.keys());
                problems.add(
                    key,
                    format!("no such setting; here are {}", known.map(String::as_str).collect::<Vec<_>>().join(", ")),
                );
                None
            }
        };
        Some((name, value?))
    });
    Value::Object(entries.collect())
}

fn array(items: Vec<Value>, schema: &Value, key: &str, problems: &mut Problems) -> Value {
    let of_sections = allows(&schema["items"], "object");
    let own_key = |index| if of_sections { format!("{key}[{index}]") } else { key.into() };
    let items = items.into_iter().enumerate();
    items.filter_map(|(index, item)| conform(item, &schema["items"], &own_key(index), problems)).collect()
}

/// A comma inside braces belongs to a pattern's `{1,3}`.
fn split_commas(text: &str) -> Vec<Value> {
    let mut in_braces = false;
    let separates = |letter| {
        in_braces = letter == '{' || in_braces && letter != '}';
        letter == ',' && !in_braces
    };
    text.split(separates).map(|item| item.trim().into()).collect()
}

fn scalar(text: String, schema: &Value) -> Result<Value, String> {
    if let Some(choices) = schema["enum"].as_array() {
        let names = || choices.iter().filter_map(Value::as_str);
        let choice = names().find(|name| name.eq_ignore_ascii_case(text.trim()));
        return choice
            .map(Into::into)
            .ok_or_else(|| format!("expected one of {}", names().collect::<Vec<_>>().join(", ")));
    }
    if allows(schema, "string") {
        return schema["format"]
            .as_str()
            .and_then(|format| complaint(format, &text))
            .map_or(Ok(text.into()), |what| Err(what.into()));
    }
    if allows(schema, "boolean") {
        return match &*text.trim().to_ascii_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(true.into()),
            "false" | "no" | "off" | "0" => Ok(false.into()),
            _ => Err("expected true or false".into()),
        };
    }
    let (kind, number) = match allows(schema, "integer") {
        true => ("a whole number", whole_number(&text).map(Value::from)),
        false => ("a number", text.trim().parse::<f64>().ok().map(Value::from)),
    };
    let (least, most) = (schema["minimum"].as_f64().unwrap_or(0.0), schema["maximum"].as_f64().unwrap_or(1e9));
    let in_range = |number: &Value| number.as_f64().is_some_and(|number| (least..=most).contains(&number));
    number.filter(in_range).ok_or_else(|| format!("expected {kind} from {least} to {most}"))
}
