//! What the signing library asks of its host: variables, files, HTTP and hashes.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::Context as _;
use bytes::Bytes;
use hyper::{Request, Response};
use openssl::hash::MessageDigest;
use reqsign_aws_v4::Credential;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, Error, FileRead, HttpSend, ProvideCredential, Result, StaticEnv};

use crate::config::Url;
use crate::kafka::secrets::Secrets;
use crate::kafka::sign_in::endpoint::TIMEOUT;
use crate::kafka::sign_in::login::{Login, variable};
use crate::net::Target;

#[derive(Clone, Copy)]
pub(super) enum Reach {
    /// For an agent on the node, which no proxy can reach.
    Direct,
    /// As the proxy variables say.
    ByProxy,
}

#[derive(Clone)]
pub(super) struct Host {
    secrets: Arc<Secrets>,
    ca_file: Option<PathBuf>,
    reach: Reach,
    /// Why a request got no answer. The library does not always pass that on.
    silence: Arc<OnceLock<String>>,
}

impl Host {
    pub fn new(login: &Login, reach: Reach) -> Self {
        if let Some(token) = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN") {
            login.secrets.remember(token.as_str().into());
        }
        let ca_file = login.ca_file.clone().or_else(|| variable("AWS_CA_BUNDLE").map(Into::into));
        Self { secrets: login.secrets.clone(), ca_file, reach, silence: Arc::default() }
    }

    pub fn context(&self) -> Context {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let envs =
            names.filter(|name| name.starts_with("AWS_")).filter_map(|name| Some((name.clone(), variable(&name)?)));
        Context::new()
            .with_env(StaticEnv { home_dir: None, envs: envs.collect() })
            .with_file_read(self.clone())
            .with_http_send(self.clone())
            .with_crypto(self.clone())
    }

    pub async fn provide(
        &self,
        provider: impl ProvideCredential<Credential = Credential>,
    ) -> anyhow::Result<Credential> {
        let provided = provider.provide_credential(&self.context()).await;
        if let Some(why) = self.silence.get() {
            anyhow::bail!("{why}");
        }
        let credential = provided?.context("no credentials were given")?;
        for secret in credential.session_token.iter().chain([&credential.secret_access_key]) {
            self.secrets.remember(secret.as_str().into());
        }
        Ok(credential)
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Host")
    }
}

impl FileRead for Host {
    /// The files are tokens.
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(self
            .secrets
            .read(path.as_ref(), "the token file")
            .map_err(|error| Error::config_invalid(error.to_string()))?
            .expose()
            .into())
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let (request, body) = request.into_parts();
        let url = Url(request.uri);
        let exchange = async {
            let target = match self.reach {
                Reach::Direct => Target::new(&url, None, self.ca_file.as_deref())?,
                Reach::ByProxy => Target::remote(&url, self.ca_file.as_deref())?,
            };
            target.fetch(request.method, request.headers, body.into(), TIMEOUT).await
        };
        let received = exchange
            .await
            .map_err(|error| Error::unexpected(self.silence.get_or_init(|| format!("{url}: {error:#}"))))?;
        Ok(Response::builder().status(received.status).body(Bytes::from(received.body))?)
    }
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(openssl::sha::sha1(input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(openssl::sha::sha256(input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        Ok(hmac(MessageDigest::sha1(), key, input)?)
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        Ok(hmac(MessageDigest::sha256(), key, input)?)
    }
}

fn hmac<const SIZE: usize>(digest: MessageDigest, key: &[u8], input: &[u8]) -> anyhow::Result<[u8; SIZE]> {
    let key = openssl::pkey::PKey::hmac(key)?;
    Ok(openssl::sign::Signer::new(digest, &key)?.sign_oneshot_to_vec(input)?[..].try_into()?)
}
