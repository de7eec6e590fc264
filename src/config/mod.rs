//! The settings, their sources and their checks.

mod checks;
mod conform;
mod problems;
mod security;
mod settings;
mod sources;
mod values;
mod warnings;

use std::path::Path;

pub use checks::Needs;
pub use problems::{Problem, Problems};
pub use settings::*;
pub use sources::to_yaml;
pub use values::{Listen, Secret, Size, Span, TopicPattern, Url};
pub use warnings::{misspelt_variables, unreachable_routes};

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
