//! Tokens for OAUTHBEARER, which is also how the clouds' own mechanisms reach a broker.

mod aws;
mod azure;
mod cache;
mod endpoint;
mod extensions;
mod google;
mod login;
mod oidc;
mod token;

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::Context;

use super::properties::TOKEN_CA_FILE;
use super::secrets::Secrets;
use crate::config::{Kafka, Mechanism, spelling};
use crate::telemetry::may_log;
use crate::{excerpt, lock};
use cache::Cache;
pub(super) use extensions::extensions;
use login::Login;
use token::ASSUMED_LIFETIME;
pub(super) use token::Token;

/// How much is shown of a failure, which may quote a server at any length.
const MAX_FAILURE: usize = 700;

/// Serves all the clients of a process, so that together they ask for no more tokens than one would.
pub(super) struct TokenSource {
    mechanism: Mechanism,
    login: Login,
    oidc: oidc::Provider,
    cache: Mutex<Cache>,
    /// Locked while a token is asked for, so the other clients wait for that one.
    asking: Mutex<()>,
    /// Names and values in turn.
    pub extensions: Vec<String>,
}

impl TokenSource {
    /// `None` if the mechanism takes no tokens.
    pub fn new(kafka: &Kafka, secrets: Arc<Secrets>) -> Option<Self> {
        let mechanism = kafka.sasl.mechanism.filter(|mechanism| mechanism.takes_tokens())?;
        let ca_file = kafka.properties.get(TOKEN_CA_FILE).filter(|path| *path != "probe").map(Into::into);
        Some(Self {
            mechanism,
            login: Login { kafka: kafka.clone(), secrets, ca_file },
            oidc: oidc::Provider::default(),
            cache: Mutex::default(),
            asking: Mutex::default(),
            extensions: extensions(kafka).unwrap_or_default(),
        })
    }

    /// For a new client, which should not wait for a renewal while the old token is good.
    pub fn token_at_hand(&self) -> Option<Token> {
        lock(&self.cache).token(SystemTime::now()).ok()
    }

    /// Blocks. A refused token may have been revoked, or be for a secret that has since been mended.
    pub fn token_after_refusal(&self) -> anyhow::Result<Token> {
        if let Some(Token { principal, .. }) = self.token_at_hand().filter(|_| may_log("token refused")) {
            tracing::warn!(principal, "a broker has refused a login, so the token is renewed early");
        }
        lock(&self.cache).doubt_token();
        self.token()
    }

    /// Blocks.
    pub fn token(&self) -> anyhow::Result<Token> {
        let Login { kafka, secrets, .. } = &self.login;
        if let Some(path) = &kafka.sasl.token_file {
            let value = secrets.read(path, "kafka.sasl.token_file")?.expose().trim().into();
            let token = Token::bearer(secrets.remember(value), Some(ASSUMED_LIFETIME));
            anyhow::ensure!(token.expires > SystemTime::now(), "the token in kafka.sasl.token_file has expired");
            return Ok(token);
        }
        let _asking = lock(&self.asking);
        if lock(&self.cache).should_ask(SystemTime::now()) {
            let answer = self.ask().map_err(|error| excerpt(&secrets.mask(format!("{error:#}")), MAX_FAILURE));
            if let Err(failure) = &answer
                && self.token_at_hand().is_some()
                && may_log("token renewal")
            {
                tracing::warn!("the token could not be renewed, and serves until it expires: {failure}");
            }
            lock(&self.cache).note(answer, SystemTime::now());
        }
        let token = lock(&self.cache).token(SystemTime::now()).map_err(anyhow::Error::msg)?;
        secrets.remember(token.value.clone());
        Ok(token)
    }

    /// The caller's thread may belong to a runtime, in which no other can be started.
    fn ask(&self) -> anyhow::Result<Token> {
        std::thread::scope(|scope| {
            let asking = std::thread::Builder::new().spawn_scoped(scope, || self.ask_on_this_thread())?;
            asking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn ask_on_this_thread(&self) -> anyhow::Result<Token> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let name = || spelling(self.mechanism);
        let token = runtime.block_on(async {
            match self.mechanism {
                Mechanism::AwsMskIam => aws::token(&self.login).await.with_context(name),
                Mechanism::AzureWorkloadIdentity => azure::token(&self.login).await.with_context(name),
                Mechanism::GoogleWorkloadIdentity => google::token(&self.login).await.with_context(name),
                _ => self.oidc.token(&self.login).await,
            }
        });
        // A name lookup that hangs would keep a plain drop waiting.
        runtime.shutdown_background();
        token
    }
}
