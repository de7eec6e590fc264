//! The file and the variables, merged into one tree whose every scalar is still text.

use std::collections::HashMap;
use std::path::Path;

use config::{Config, Environment, FileStoredFormat, Map};
use serde_json::Value;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

const HEADER_VARIABLE: &str = "OUTRIGGER__APP__HEADERS__";
/// Aliases can make a small file into a huge tree.
const MAX_NODES: usize = 100_000;
const MAX_DEPTH: usize = 32;

pub(super) fn read(file: Option<&Path>) -> Result<Value, (String, String)> {
    let name = file.map_or("variables".into(), |path| path.display().to_string());
    let blame = |error: &dyn std::error::Error| (name.clone(), error.to_string());
    let text = file.map(std::fs::read_to_string).transpose().map_err(|error| blame(&error))?.unwrap_or_default();
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        // A variable's name cannot hold the hyphens of a header's.
        let header =
            name.strip_prefix(HEADER_VARIABLE).map(|header| HEADER_VARIABLE.to_owned() + &header.replace('_', "-"));
        Some((header.unwrap_or(name), value.to_string_lossy().into_owned()))
    });
    Config::builder()
        .add_source(config::File::from_str(text.trim_start_matches('\u{feff}'), TextYaml))
        .add_source(Environment::with_prefix("OUTRIGGER").separator("__").source(Some(variables.collect())))
        .build()
        .and_then(Config::try_deserialize)
        .map_err(|error| blame(&error))
}

/// YAML that guesses no types: the password `012345` keeps its zero, and the group `1e5` is not a number.
#[derive(Clone, Debug)]
struct TextYaml;

impl config::Format for TextYaml {
    fn parse(
        &self,
        _: Option<&String>,
        text: &str,
    ) -> Result<Map<String, config::Value>, Box<dyn std::error::Error + Send + Sync>> {
        match parse_yaml(text)? {
            Value::Null => Ok(Map::new()),
            tree @ Value::Object(_) => Ok(serde_json::from_value(tree)?),
            _ => Err("expected sections such as kafka: and app:".into()),
        }
    }
}

impl FileStoredFormat for TextYaml {
    fn file_extensions(&self) -> &'static [&'static str] {
        &[]
    }
}

pub(super) fn parse_yaml(text: &str) -> Result<Value, String> {
    let mut reader = Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), nodes: 0, line: 1 };
    let mut documents = Vec::new();
    while let Some(document) = reader.node(0)? {
        documents.extend(Some(document).filter(|document| !document.is_null()));
    }
    match documents.len() {
        0 | 1 => Ok(documents.pop().unwrap_or_default()),
        _ => Err("expected one YAML document, not several".into()),
    }
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, (Value, usize)>,
    nodes: usize,
    line: usize,
}

impl Reader<'_> {
    /// `None` at the end of the enclosing list, map or file.
    fn node(&mut self, depth: usize) -> Result<Option<Value>, String> {
        let (event, mark) = self.parser.next_token().map_err(|error| format!("not valid YAML: {error}"))?;
        let nodes_before = self.nodes;
        self.line = mark.line();
        self.nodes += 1;
        if self.nodes > MAX_NODES || depth > MAX_DEPTH {
            return Err(format!("line {}: too large or too deeply nested", self.line));
        }
        let (value, anchor) = match event {
            Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => return Ok(None),
            Event::Nothing | Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => return self.node(depth),
            Event::Alias(anchor) => {
                let (value, nodes) = self.anchors.get(&anchor).cloned().ok_or("an alias refers to itself")?;
                self.nodes += nodes;
                (value, 0)
            }
            Event::Scalar(text, TScalarStyle::Plain, anchor, _)
                if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
            {
                (Value::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => (text.into(), anchor),
            Event::SequenceStart(anchor, _) => {
                (std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<_, _>>()?, anchor)
            }
            Event::MappingStart(anchor, _) => (self.mapping(depth + 1)?, anchor),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, (value.clone(), self.nodes - nodes_before));
        }
        Ok(Some(value))
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, String> {
        let (mut own, mut merged) = (serde_json::Map::new(), serde_json::Map::new());
        while let Some(key) = self.node(depth)? {
            let line = self.line;
            match (key, self.node(depth)?.unwrap_or_default()) {
                (Value::String(key), Value::Object(other)) if key == "<<" => merged.extend(other),
                (Value::String(key), _) if own.contains_key(&key) => {
                    return Err(format!("line {line}: {key:?} is given twice"));
                }
                (Value::String(key), value) => drop(own.insert(key, value)),
                _ => return Err(format!("line {line}: expected a key")),
            }
        }
        merged.extend(own);
        Ok(merged.into())
    }
}

/// The settings as a file, secrets masked.
pub fn to_yaml(settings: &super::settings::Settings) -> anyhow::Result<String> {
    let tree = yaml_rust2::YamlLoader::load_from_str(&serde_json::to_string(settings)?)?;
    let mut text = String::new();
    tree.iter().try_for_each(|document| yaml_rust2::YamlEmitter::new(&mut text).dump(document))?;
    Ok(text.trim_start_matches("---\n").into())
}
