//! The settings, their sources and their checks.

mod checks;
mod conform;
mod settings;
mod sources;
mod values;
mod warnings;

use std::path::Path;

pub use checks::Needs;
pub use settings::*;
pub use sources::to_yaml;
pub use values::{Listen, Secret, Size, Span, TopicPattern, Url};
pub use warnings::{misspelt_variables, unreachable_routes};

/// What is wrong with one key. It never quotes a value, which might be a secret.
#[derive(Debug, PartialEq, Eq)]
pub struct Problem {
    pub key: String,
    pub what: String,
}

#[derive(Debug, Default, thiserror::Error)]
#[error("bad settings:{}", .0.iter().map(|problem| format!("\n  {}: {}", problem.key, problem.what)).collect::<String>())]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// A key is named once, for the first thing wrong with it.
    pub fn add(&mut self, key: impl Into<String>, what: impl Into<String>) {
        let key = key.into().escape_debug().to_string();
        if self.0.iter().all(|problem| problem.key != key) {
            self.0.push(Problem { key, what: what.into() });
        }
    }

    pub fn require(&mut self, holds: bool, key: &str, what: &str) {
        if !holds {
            self.add(key, what);
        }
    }
}

/// The file, then the variables over it. Wrong keys keep their defaults, so that later checks can still be made.
pub fn load(file: Option<&Path>, needs: Needs) -> (Settings, Problems) {
    let mut problems = Problems::default();
    let Some(tree) = sources::read(file).map_err(|(key, what)| problems.add(key, what)).ok() else {
        return (Settings::default(), problems);
    };
    let tree = conform::conform(tree, &schema(), "", &mut problems);
    let mut settings: Settings = tree.map_or(Ok(Settings::default()), serde_json::from_value).unwrap_or_else(|_| {
        problems.add("settings", "cannot be read");
        Settings::default()
    });
    checks::complete(&mut settings, &mut problems);
    checks::check(&settings, needs, &mut problems);
    (settings, problems)
}

/// The JSON Schema of the settings file.
pub fn schema() -> serde_json::Value {
    let draft = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    draft.into_generator().into_root_schema_for::<Settings>().into()
}
