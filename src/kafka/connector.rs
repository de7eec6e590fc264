//! Makes clients from the settings, with the credentials that the files hold now.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::client::{Client, Kind};
use super::native::Error;
use super::oauth::TokenSource;
use super::properties::{self, Properties};
use crate::config::{Mechanism, Sasl, Secret, Settings, is_secret_property};
use crate::lock;

/// Which credential files have been replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub password: bool,
    pub certificates: bool,
}

pub struct Connector {
    common: Properties,
    member: Properties,
    group: String,
    sasl: Sasl,
    /// Each with its setting.
    certificates: Vec<(&'static str, PathBuf)>,
    /// The checksums of the password and of the certificates, as last seen.
    seen: Mutex<[Option<u32>; 2]>,
    generation: AtomicU64,
}

impl Connector {
    pub fn new(settings: &Settings) -> Arc<Self> {
        let tls = &settings.kafka.tls;
        let files = [
            ("kafka.tls.ca_file", &tls.ca_file),
            ("kafka.tls.cert_file", &tls.cert_file),
            ("kafka.tls.key_file", &tls.key_file),
        ];
        let connector = Self {
            common: properties::common(settings),
            member: properties::member(settings),
            group: settings.kafka.group.clone(),
            sasl: settings.kafka.sasl.clone(),
            certificates: files.into_iter().filter_map(|(key, path)| Some((key, path.clone()?))).collect(),
            seen: Mutex::default(),
            generation: AtomicU64::new(0),
        };
        connector.look_for_change();
        Arc::new(connector)
    }

    pub fn group(&self) -> &str {
        &self.group
    }

    /// Clients made under an earlier generation hold credentials that have been replaced.
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Has the producers and readers made again, once the replaced files are known to load.
    pub fn renew_clients(&self) {
        self.generation.fetch_add(1, Relaxed);
    }

    /// A file that cannot be read is taken to be in the middle of its replacement.
    pub fn look_for_change(&self) -> Change {
        let checksum = |paths: Vec<&PathBuf>| {
            paths
                .iter()
                .map(std::fs::read)
                .collect::<Result<Vec<_>, _>>()
                .ok()
                .map(|files| crc32fast::hash(&files.concat()))
        };
        let now = [self.sasl.password_file.iter().collect(), self.certificates.iter().map(|(_, path)| path).collect()]
            .map(checksum);
        let mut seen = lock(&self.seen);
        let [password, certificates] =
            [0, 1].map(|kind| now[kind].is_some_and(|sum| seen[kind].replace(sum) != Some(sum)));

        Change { password, certificates }
    }

    /// The user and password, for the mechanisms that log in with them.
    pub(super) fn login(&self) -> Result<Option<(&str, Secret)>, Error> {
        let user = self.sasl.username.as_deref().filter(|_| self.sasl.mechanism != Some(Mechanism::Oauthbearer));
        user.map(|user| Ok((user, password(&self.sasl)?))).transpose()
    }

    pub(super) fn client(
        &self,
        kind: Kind,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<Client, Error> {
        // OpenSSL's complaint names neither the file nor the cause.
        for (key, path) in &self.certificates {
            std::fs::File::open(path).map_err(|error| unreadable(key, path, &error))?;
        }
        let own = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect::<Properties>()
        };
        let mut properties = if kind == Kind::Member { self.member.clone() } else { Properties::new() };
        properties.extend(own(defaults));
        // Only the member may use its static identity.
        properties.extend(
            self.common.clone().into_iter().filter(|(name, _)| kind == Kind::Member || !name.starts_with("group.")),
        );
        properties.extend(own(fixed));
        if let Some((user, password)) = self.login()? {
            properties.extend(own(&[("sasl.username", user), ("sasl.password", password.expose())]));
        }
        let secrets =
            properties.iter().filter(|(name, _)| is_secret_property(name)).map(|(_, value)| value.as_str().into());
        let tokens =
            (self.sasl.mechanism == Some(Mechanism::Oauthbearer)).then(|| TokenSource::new(&self.sasl, &self.common));
        Client::new(kind, &properties, secrets.collect(), tokens)
    }
}

fn unreadable(key: &str, path: &Path, error: &std::io::Error) -> Error {
    Error::new(format!("cannot read {key} ({}): {error}", path.display()))
}

pub(super) fn read_secret(path: &Path, key: &str) -> Result<Secret, Error> {
    let text = std::fs::read_to_string(path).map_err(|error| unreadable(key, path, &error))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub(super) fn password(sasl: &Sasl) -> Result<Secret, Error> {
    match &sasl.password_file {
        Some(path) => read_secret(path, "kafka.sasl.password_file"),
        None => sasl.password.clone().ok_or_else(|| Error::new("kafka.sasl.password is required")),
    }
}
