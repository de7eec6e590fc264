//! Makes clients from the settings, with the credentials that the files hold now.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::client::Client;
use super::native::Error;
use super::properties::{self, Kind};
use super::secrets::Secrets;
use super::sign_in::TokenSource;
use crate::config::{Kafka, Secret, Settings};
use crate::lock;

const LEGACY_KEYSTORE: &str = "if the keystore has old ciphers, as `openssl pkcs12 -legacy` and older keytools write, \
    convert it with `openssl pkcs12 -legacy -in KEYSTORE -nodes -out client.pem`, and give client.pem as \
    kafka.tls.cert_file and kafka.tls.key_file";

/// Which credential files have been replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub password: bool,
    pub certificates: bool,
}

pub struct Connector {
    settings: Settings,
    secrets: Arc<Secrets>,
    tokens: Option<Arc<TokenSource>>,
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
        let secrets = Arc::new(Secrets::of(settings));
        let connector = Self {
            settings: settings.clone(),
            tokens: TokenSource::new(&settings.kafka, secrets.clone()).map(Arc::new),
            secrets,
            certificates: files.into_iter().filter_map(|(key, path)| Some((key, path.clone()?))).collect(),
            seen: Mutex::default(),
            generation: AtomicU64::new(0),
        };
        connector.look_for_change();
        Arc::new(connector)
    }

    pub fn group(&self) -> &str {
        &self.settings.kafka.group
    }

    pub(super) fn kafka(&self) -> &Kafka {
        &self.settings.kafka
    }

    /// Clients made under an earlier generation hold credentials that have been replaced.
    pub fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Has every client but the member made again, once the replaced files are known to load.
    pub fn renew_clients(&self) {
        self.generation.fetch_add(1, Relaxed);
    }

    /// Whether any credentials lie in files, which may be replaced.
    pub fn has_files(&self) -> bool {
        self.settings.kafka.sasl.password_file.is_some() || !self.certificates.is_empty()
    }

    /// Blocks. A file that cannot be read is taken to be in the middle of its replacement.
    pub fn look_for_change(&self) -> Change {
        let checksum = |paths: Vec<&PathBuf>| {
            paths
                .iter()
                .map(std::fs::read)
                .collect::<Result<Vec<_>, _>>()
                .ok()
                .map(|files| crc32fast::hash(&files.concat()))
        };
        let now = [
            self.settings.kafka.sasl.password_file.iter().collect(),
            self.certificates.iter().map(|(_, path)| path).collect(),
        ]
        .map(checksum);
        let mut seen = lock(&self.seen);
        let [password, certificates] =
            [0, 1].map(|kind| now[kind].is_some_and(|sum| seen[kind].replace(sum) != Some(sum)));

        Change { password, certificates }
    }

    /// The user and password, for the mechanisms that log in with them.
    fn login(&self) -> Result<Option<(&str, Secret)>, Error> {
        let sasl = &self.settings.kafka.sasl;
        let user = sasl.username.as_deref().filter(|_| self.tokens.is_none());
        user.map(|user| Ok((user, self.secrets.password(sasl)?))).transpose()
    }

    /// The client's next connections log in with the password that the settings' file holds now.
    pub fn reload_password(&self, client: &Client) -> Result<(), Error> {
        self.login()?.map_or(Ok(()), |(user, password)| client.set_login(user, password.expose()))
    }

    pub(super) fn client(
        &self,
        kind: Kind,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<Client, Error> {
        // The complaints of OpenSSL and Kerberos name neither the file nor the cause.
        let kafka = &self.settings.kafka;
        let keytab = kafka.sasl.keytab_file.clone().map(|path| ("kafka.sasl.keytab_file", path));
        for (key, path) in self.certificates.iter().chain(&keytab) {
            std::fs::File::open(path).map_err(|error| Error::unreadable(key, path, &error))?;
        }
        let mut properties = properties::of_client(&self.settings, kind, defaults, fixed);
        if let Some((user, password)) = self.login()? {
            properties.set_all(&[("sasl.username", user), ("sasl.password", password.expose())]);
        }
        Client::new(kind, &properties, self.secrets.clone(), self.tokens.clone()).map_err(|error| {
            let is_legacy = ["unknown cipher", "unsupported"].iter().any(|words| error.text.contains(words));
            match is_legacy && kafka.properties.contains_key("ssl.keystore.location") {
                true => Error::new(format!("ssl.keystore.location: {error}; {LEGACY_KEYSTORE}")),
                false => error,
            }
        })
    }
}
