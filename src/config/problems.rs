//! All that is wrong with the settings, so that one run names every mistake.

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
