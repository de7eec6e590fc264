//! Every secret that has been read, so that none shows in what librdkafka, a broker or a token endpoint says.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Mutex;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::native::Error;
use crate::config::{Sasl, Secret, Settings, is_secret_property};
use crate::lock;

/// Tokens are replaced for as long as the process lives, so the oldest are forgotten.
const REMEMBERED: usize = 32;
const IN_FORM: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'*');

pub(super) fn in_form(text: &str) -> String {
    utf8_percent_encode(text, IN_FORM).to_string()
}

#[derive(Default)]
pub(super) struct Secrets {
    /// Those of the settings, which never change.
    fixed: Vec<Secret>,
    /// The one read last comes first.
    rotating: Mutex<VecDeque<Secret>>,
}

impl Secrets {
    pub fn of(settings: &Settings) -> Self {
        let properties = settings.kafka.properties.iter().filter(|(name, _)| is_secret_property(name));
        let fixed = properties.map(|(_, value)| value.as_str().into()).chain(settings.kafka.sasl.password.clone());
        Self { fixed: fixed.collect(), rotating: Mutex::default() }
    }

    pub fn remember(&self, secret: Secret) -> Secret {
        let mut rotating = lock(&self.rotating);
        rotating.retain(|known| *known != secret);
        rotating.push_front(secret.clone());
        rotating.truncate(REMEMBERED);
        secret
    }

    pub fn mask(&self, text: String) -> String {
        let rotating = lock(&self.rotating);
        let mut secrets: Vec<_> = self.fixed.iter().chain(&*rotating).collect();
        // A new password may contain the old one, and masking that first would leave the rest to be read.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.expose().len()));
        secrets.into_iter().fold(text, |text, secret| {
            // A token endpoint may quote the form that it was sent.
            Secret::from(&*in_form(secret.expose())).mask_in(&secret.mask_in(&text))
        })
    }

    /// What the file of this setting holds now.
    pub fn read(&self, path: &Path, key: &str) -> Result<Secret, Error> {
        let secret = Secret::read(path).map_err(|error| Error::unreadable(key, path, &error))?;
        if secret.expose().is_empty() {
            return Err(Error::new(format!("{key} ({}) is empty", path.display())));
        }
        Ok(self.remember(secret))
    }

    pub fn password(&self, sasl: &Sasl) -> Result<Secret, Error> {
        match &sasl.password_file {
            Some(path) => self.read(path, "kafka.sasl.password_file"),
            None => sasl.password.clone().ok_or_else(|| Error::new("kafka.sasl.password is required")),
        }
    }
}
