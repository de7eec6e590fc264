//! Settings that are valid, and most likely not what was meant.

use serde_json::Value;

use super::conform::alternatives;
use super::settings::{Settings, schema};
use super::values::TopicPattern;

/// One for each variable that would name a setting if its underscores were right.
pub fn misspelt_variables() -> Vec<String> {
    let mut settings = Vec::new();
    collect_variables(&schema(), "OUTRIGGER", &mut settings);
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let warning = |name: String| {
        let meant = right_name(&name, &settings)?;
        Some(format!("the variable {} sets nothing; did you mean {}?", name.escape_debug(), meant.escape_debug()))
    };
    names.filter_map(warning).collect()
}

/// The variable of each setting. That of a map ends in the `__` that its keys follow.
fn collect_variables(schema: &Value, name: &str, variables: &mut Vec<String>) {
    variables.push(name.into());
    for schema in alternatives(schema) {
        for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
            collect_variables(inner, &format!("{name}__{}", key.to_ascii_uppercase()), variables);
        }
        if schema["additionalProperties"].is_object() {
            variables.push(format!("{name}__"));
        }
    }
}

/// `None` if the name is right, or is nothing like a setting's, as are those that Kubernetes makes for a Service.
fn right_name(given: &str, settings: &[String]) -> Option<String> {
    let words = |name: &str| name.split(['_', '.', '-']).filter(|word| !word.is_empty()).map(String::from).collect();
    let given = given.to_ascii_uppercase();
    let given_words: Vec<String> = words(&given);
    settings.iter().find_map(|setting| {
        let rest = given_words.strip_prefix(&words(setting)[..])?;
        let is_wrong = match setting.ends_with("__") {
            true => !rest.is_empty() && !given.starts_with(setting),
            false => rest.is_empty() && given != *setting,
        };
        is_wrong.then(|| format!("{setting}{}", rest.join("_")))
    })
}

/// One for each route that no consumed topic can take. Whether two patterns overlap is not worked out.
pub fn unreachable_routes(settings: &Settings) -> Vec<String> {
    let may_overlap = |route: &TopicPattern, consumed: &TopicPattern| match (route.name(), consumed.name()) {
        (Some(name), _) => consumed.matches(name),
        (None, Some(name)) => route.matches(name),
        (None, None) => true,
    };
    let mut warnings = Vec::new();
    for (index, route) in settings.app.routes.iter().enumerate() {
        if let Some(topic) = &route.topic
            && !settings.kafka.topics.iter().any(|consumed| may_overlap(topic, consumed))
        {
            warnings.push(format!("app.routes[{index}].topic: {topic} matches nothing in kafka.topics"));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_with_wrong_underscores_is_given_its_right_name() {
        let mut settings = Vec::new();
        collect_variables(&schema(), "OUTRIGGER", &mut settings);
        for (given, meant) in [
            ("OUTRIGGER_APP_TIMEOUT", Some("OUTRIGGER__APP__TIMEOUT")),
            ("OUTRIGGER_DEAD_LETTER__TOPIC", Some("OUTRIGGER__DEAD_LETTER__TOPIC")),
            ("OUTRIGGER_KAFKA_PROPERTIES_CLIENT_ID", Some("OUTRIGGER__KAFKA__PROPERTIES__CLIENT_ID")),
            ("OUTRIGGER__KAFKA__PROPERTIES__CLIENT_ID", None),
            ("OUTRIGGER__APP__TIMEOUT", None),
            ("OUTRIGGER_CONFIG", None),
            ("OUTRIGGER_APP_SERVICE_HOST", None),
        ] {
            assert_eq!(right_name(given, &settings).as_deref(), meant, "{given}");
        }
    }
}
