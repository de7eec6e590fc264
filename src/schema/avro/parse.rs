//! From an Avro schema's text to its types. It takes whatever says how bytes are laid out, as registries do: any name,
//! any default, and a logical type that does not fit, which is then ignored.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::leaf::{Leaf, Meaning};
use super::types::{Avro, Field, Named, Type};
use crate::schema::json::quoted;
use crate::schema::limits::MAX_NAME;
use crate::schema::time::Clock;

const VARIABLE_SCALE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";

impl Avro {
    /// The last text is the schema. Each may use the types of those before it.
    pub fn parse<'a>(texts: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let (mut parser, mut root) = (Parser::default(), 0);
        for text in texts {
            root = parser.parse(&serde_json::from_slice(text).context("it is not JSON")?, "")?;
        }
        Ok(Self { types: parser.types, root })
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Named>,
    by_name: HashMap<String, usize>,
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.trim_start_matches('.').into(),
        false => format!("{namespace}.{name}"),
    }
}

fn places<'a>(names: impl Iterator<Item = &'a str>) -> HashMap<String, usize> {
    names.map(String::from).zip(0..).collect()
}

impl Parser {
    fn add(&mut self, name: &str, kind: Type) -> usize {
        self.types.push(Named { name: name.into(), kind });
        self.types.len() - 1
    }

    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<usize> {
        let name = match (schema, &schema["type"]) {
            (Value::String(name), _) | (_, Value::String(name)) => name.as_str(),
            (Value::Array(branches), _) => {
                let branches: Vec<_> =
                    branches.iter().map(|branch| self.parse(branch, namespace)).collect::<Result<_>>()?;
                let is_union = |&branch: &usize| matches!(self.types[branch].kind, Type::Union(_));
                anyhow::ensure!(!branches.iter().any(is_union), "a union holds a union");
                return Ok(self.add("union", Type::Union(branches)));
            }
            (_, Value::Null) => bail!("a type is missing"),
            (_, inner) => return self.parse(inner, namespace),
        };
        let kind = match name {
            "null" => Type::Leaf(Leaf::Null),
            "boolean" => Type::Leaf(Leaf::Boolean),
            "int" => Type::Leaf(Leaf::Int(clock_of_int(schema))),
            "long" => Type::Leaf(Leaf::Long(clock_of_long(schema))),
            "float" => Type::Leaf(Leaf::Float),
            "double" => Type::Leaf(Leaf::Double),
            "string" => Type::Leaf(Leaf::String { is_uuid: logical_type(schema) == "uuid" }),
            "bytes" => Type::Leaf(bytes(schema, None)),
            "array" if schema.is_object() => Type::Array(self.parse(&schema["items"], namespace)?),
            "map" if schema.is_object() => Type::Map(self.parse(&schema["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if schema.is_object() => return self.define(schema, name, namespace),
            _ => {
                let known = self.by_name.get(&full_name(name, namespace)).or(self.by_name.get(name));
                return known.copied().with_context(|| format!("the type {name} is not defined"));
            }
        };
        Ok(self.add(name, kind))
    }

    fn define(&mut self, schema: &Value, kind: &str, namespace: &str) -> Result<usize> {
        let name = schema["name"].as_str().with_context(|| format!("a type {kind} has no name"))?;
        let name = full_name(name, schema["namespace"].as_str().unwrap_or(namespace));
        anyhow::ensure!(name.len() <= MAX_NAME, "a name has over {MAX_NAME} bytes");
        // A record's fields may name the record.
        let own = self.add(&name, Type::Leaf(Leaf::Null));
        self.by_name.insert(name.clone(), own);
        self.types[own].kind = match kind {
            "fixed" => Type::Leaf(bytes(schema, Some(schema["size"].as_u64().context("a fixed has no size")?))),
            "enum" => {
                let symbols = schema["symbols"].as_array().and_then(|all| all.iter().map(Value::as_str).collect());
                let symbols: Vec<_> = symbols.with_context(|| format!("the enum {name} has no symbols"))?;
                let quoted = symbols.iter().copied().map(quoted).collect();
                Type::Leaf(Leaf::Enum { quoted, places: places(symbols.into_iter()) })
            }
            _ => self.record(schema, &name)?,
        };
        Ok(own)
    }

    fn record(&mut self, schema: &Value, name: &str) -> Result<Type> {
        let (namespace, mut fields) = (name.rsplit_once('.').unwrap_or_default().0, Vec::new());
        for field in schema["fields"].as_array().with_context(|| format!("the record {name} has no fields"))? {
            let name = field["name"].as_str().with_context(|| format!("a field of {name} has no name"))?;
            fields.push(Field {
                name: name.into(),
                opening: format!("{}{}:", if fields.is_empty() { "" } else { "," }, quoted(name)),
                kind: self.parse(&field["type"], namespace)?,
                default: field.get("default").map(Value::to_string),
            });
        }
        let kinds = fields.iter().map(|field| &self.types[field.kind].name);
        if (name == VARIABLE_SCALE_DECIMAL || schema["connect.name"] == VARIABLE_SCALE_DECIMAL)
            && kinds.eq(["int", "bytes"])
        {
            return Ok(Type::Leaf(Leaf::VariableScaleDecimal));
        }
        Ok(Type::Record { places: places(fields.iter().map(|field| &*field.name)), fields })
    }
}

/// Avro's logical type, or else the name that Kafka Connect or Debezium gives it.
fn logical_type(schema: &Value) -> &str {
    let connect = schema["connect.name"].as_str().unwrap_or_default();
    let own = ["io.debezium.time.", "org.apache.kafka.connect.data."].iter().find_map(|it| connect.strip_prefix(it));
    schema["logicalType"].as_str().or(own).unwrap_or_default()
}

fn clock_of_int(schema: &Value) -> Option<Clock> {
    match logical_type(schema) {
        "date" | "Date" => Some(Clock::Days),
        "time-millis" | "Time" => Some(Clock::TimeOfDay { digits: 3 }),
        _ => None,
    }
}

fn clock_of_long(schema: &Value) -> Option<Clock> {
    Some(match logical_type(schema) {
        "time-micros" | "MicroTime" => Clock::TimeOfDay { digits: 6 },
        "NanoTime" => Clock::TimeOfDay { digits: 9 },
        "timestamp-millis" | "Timestamp" => Clock::Instant { digits: 3 },
        "timestamp-micros" | "MicroTimestamp" => Clock::Instant { digits: 6 },
        "timestamp-nanos" | "NanoTimestamp" => Clock::Instant { digits: 9 },
        "local-timestamp-millis" => Clock::Local { digits: 3 },
        "local-timestamp-micros" => Clock::Local { digits: 6 },
        "local-timestamp-nanos" => Clock::Local { digits: 9 },
        _ => return None,
    })
}

fn bytes(schema: &Value, size: Option<u64>) -> Leaf {
    let number = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
    let meaning = match (logical_type(schema), size) {
        ("decimal" | "Decimal", _) => Meaning::Decimal {
            scale: number(&schema["scale"]).or(number(&schema["connect.parameters"]["scale"])).unwrap_or(0),
            precision: schema["precision"].as_u64().filter(|&precision| precision > 0),
        },
        ("big-decimal", None) => Meaning::BigDecimal,
        ("uuid", Some(16)) => Meaning::Uuid,
        _ => Meaning::None,
    };
    Leaf::Bytes { size, meaning }
}
