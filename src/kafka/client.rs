//! One librdkafka handle, with its logs and its tokens.

use std::collections::HashSet;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Instant, UNIX_EPOCH};

use rdkafka::bindings as rd;

use super::login_pace::LoginPace;
use super::native::{Code, Error, OK, Owned, Queue, c_string, open, text, with_message};
use super::properties::{Conf, Kind, Properties};
use super::secrets::Secrets;
use super::sign_in::{Token, TokenSource};
use super::trouble::{HANGS_UP, SILENT_KDC, cause_of, is_refused_login};
use crate::lock;
use crate::telemetry::may_log;

/// What librdkafka's callbacks need, and what is learnt of the cluster on the way.
pub(super) struct Context {
    secrets: Arc<Secrets>,
    tokens: Option<Arc<TokenSource>>,
    /// Set once this client has been given a token.
    holder_of_token: AtomicPtr<rd::rd_kafka_t>,
    uses_kerberos: bool,
    pub login_pace: Mutex<LoginPace>,
    last_trouble: Mutex<Option<String>>,
    /// The brokers that have answered since any connection last failed.
    pub answering: Mutex<HashSet<i32>>,
    /// The topic that is named when a question is only about the brokers.
    pub first_topic: OnceLock<String>,
    /// Only a client with `debug=feature` hears of it.
    pub saw_consumer_protocol: AtomicBool,
}

impl Context {
    fn mask(&self, text: String) -> String {
        self.secrets.mask(text)
    }

    fn note_trouble(&self, text: &str) {
        *lock(&self.last_trouble) = Some(text.into());
        lock(&self.answering).clear();
    }

    fn note_no_token(&self, error: &anyhow::Error) -> String {
        let trouble = self.mask(format!("no OAUTHBEARER token, so authentication cannot begin: {error:#}"));
        self.note_trouble(&trouble);
        trouble
    }

    fn has_had_token(&self) -> bool {
        !self.holder_of_token.load(Relaxed).is_null()
    }
}

struct Handle {
    native: Owned<rd::rd_kafka_t>,
    /// Outlives `native`, whose threads use it.
    context: Box<Context>,
}

pub struct Client(Option<Handle>);

impl Client {
    pub(super) fn new(
        kind: Kind,
        properties: &Properties,
        secrets: Arc<Secrets>,
        tokens: Option<Arc<TokenSource>>,
    ) -> Result<Self, Error> {
        let conf = Conf::empty()?;
        for (name, value) in properties.iter() {
            conf.set(name, value).map_err(|what| Error::new(format!("{name} {what}")))?;
        }
        let context = Box::new(Context {
            secrets,
            tokens,
            holder_of_token: AtomicPtr::default(),
            uses_kerberos: properties.get("sasl.mechanisms") == Some("GSSAPI"),
            login_pace: Mutex::default(),
            last_trouble: Mutex::default(),
            answering: Mutex::default(),
            first_topic: OnceLock::new(),
            saw_consumer_protocol: AtomicBool::new(false),
        });
        let (native_kind, events) = match kind {
            Kind::Producer | Kind::Transactor => (rd::rd_kafka_type_t::RD_KAFKA_PRODUCER, rd::RD_KAFKA_EVENT_DR),
            _ => (
                rd::rd_kafka_type_t::RD_KAFKA_CONSUMER,
                rd::RD_KAFKA_EVENT_REBALANCE | rd::RD_KAFKA_EVENT_OFFSET_COMMIT,
            ),
        };
        // SAFETY: the context stays at its address until the handle is destroyed. A new handle owns its configuration.
        unsafe {
            rd::rd_kafka_conf_set_opaque(conf.ptr(), (&raw const *context).cast_mut().cast());
            rd::rd_kafka_conf_set_log_cb(conf.ptr(), Some(log));
            rd::rd_kafka_conf_set_events(conf.ptr(), events | rd::RD_KAFKA_EVENT_ERROR);
            if properties.get("security.protocol").is_some_and(|protocol| protocol.to_lowercase().contains("sasl")) {
                open::rd_kafka_conf_set_resolve_cb(conf.ptr(), resolve_in_turn);
            }
            if context.tokens.is_some() {
                rd::rd_kafka_conf_set_oauthbearer_token_refresh_cb(conf.ptr(), Some(refresh_token));
                rd::rd_kafka_conf_enable_sasl_queue(conf.ptr(), 1);
            }
            let (native, complaint) =
                with_message(|buffer, len| rd::rd_kafka_new(native_kind, conf.ptr(), buffer, len));
            let native = Owned::new(native, destroy).ok_or_else(|| Error::new(context.mask(complaint)))?;
            conf.release();
            let handle = Handle { native, context };
            if handle.context.tokens.is_some() {
                Error::check_owned(rd::rd_kafka_sasl_background_callbacks_enable(handle.native.ptr()))?;
            }
            Ok(Self(Some(handle)))
        }
    }

    fn handle(&self) -> &Handle {
        self.0.as_ref().expect("only a drop takes the handle")
    }

    pub(super) fn context(&self) -> &Context {
        &self.handle().context
    }

    pub(super) fn ptr(&self) -> *mut rd::rd_kafka_t {
        self.handle().native.ptr()
    }

    /// # Safety
    /// `get` gives a reference that is ours to destroy, and the queue is dropped before this client.
    pub(super) unsafe fn queue(
        &self,
        get: unsafe extern "C" fn(*mut rd::rd_kafka_t) -> *mut rd::rd_kafka_queue_t,
    ) -> Result<Queue, Error> {
        // SAFETY: as the caller promises.
        unsafe { Owned::made(get(self.ptr()), rd::rd_kafka_queue_destroy) }
    }

    pub(super) fn mask(&self, error: Error) -> Error {
        Error { text: self.handle().context.mask(error.text), ..error }
    }

    /// A timeout says nothing; the last failure to connect or log in says why.
    pub(super) fn explain(&self, error: Error) -> Error {
        match &*lock(&self.context().last_trouble) {
            Some(trouble) if error.is_silence() => {
                Error { text: format!("{}: {error}; last trouble: {trouble}", cause_of(trouble)), ..error }
            }
            None if error.is_silence() && self.context().uses_kerberos => {
                Error { text: format!("{SILENT_KDC}: {error}"), ..error }
            }
            // librdkafka logs a refused connection, but not always one that the broker takes and then closes.
            None if error.code == Code::RD_KAFKA_RESP_ERR__TRANSPORT => {
                Error { text: format!("{HANGS_UP}: {error}"), ..error }
            }
            _ => error,
        }
    }

    /// Blocks, so that a question's time does not run out while the first token is still being asked for.
    pub(super) fn await_first_token(&self) {
        let context = self.context();
        if let Some(Err(error)) = context.tokens.as_ref().filter(|_| !context.has_had_token()).map(|it| it.token()) {
            context.note_no_token(&error);
        }
    }

    /// What has made this client unusable, if anything has.
    pub(super) fn fatal_error(&self) -> Option<Error> {
        // SAFETY: the handle is valid.
        let (code, text) = with_message(|buffer, len| unsafe { open::rd_kafka_fatal_error(self.ptr(), buffer, len) });
        Error::described(code, || text).err().map(|error| self.mask(error))
    }

    /// For the connections that are made from now on.
    pub(super) fn set_login(&self, user: &str, password: &str) -> Result<(), Error> {
        let (user, password) = (c_string(user)?, c_string(password)?);
        // SAFETY: both strings are copied.
        unsafe { Error::check_owned(rd::rd_kafka_sasl_set_credentials(self.ptr(), user.as_ptr(), password.as_ptr())) }
    }
}

impl Drop for Client {
    /// Destroying a handle waits for its threads, and has no deadline.
    fn drop(&mut self) {
        let handle = self.0.take();
        drop(std::thread::Builder::new().spawn(move || drop(handle)));
    }
}

unsafe extern "C" fn destroy(native: *mut rd::rd_kafka_t) {
    // SAFETY: `Owned` calls this once.
    unsafe { rd::rd_kafka_destroy_flags(native, rd::RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE) }
}

unsafe extern "C" fn log(native: *const rd::rd_kafka_t, level: c_int, facility: *const c_char, line: *const c_char) {
    if native.is_null() {
        return;
    }
    // SAFETY: the opaque pointer is the handle's context, and librdkafka passes valid strings.
    let (context, facility, line) =
        unsafe { (&*rd::rd_kafka_opaque(native).cast::<Context>(), text(facility), text(line)) };
    let line = context
        .mask(line.split_once("]: ").filter(|_| line.starts_with("[thrd:")).map_or(&*line, |(_, rest)| rest).into());
    // librdkafka has no call that tells which requests a broker takes. It needs version 1 of this one for KIP-848.
    if facility == "APIVERSION" && line.contains("(68) Versions") && !line.ends_with("..0") {
        context.saw_consumer_protocol.store(true, Relaxed);
    }
    match (level, &*facility) {
        // Every client gets all of the user's properties, and would warn of those meant for another kind.
        (5.., _) | (_, "CONFWARN") => tracing::debug!(facility, "kafka: {line}"),
        _ => {
            if facility == "FAIL" {
                context.note_trouble(&line);
                if is_refused_login(&line) {
                    lock(&context.login_pace).note_refusal(Instant::now());
                }
            }
            if may_log(&format!("kafka: {facility}")) {
                tracing::warn!(facility, "kafka: {line}");
            }
        }
    }
}

/// Looks up a broker's name once it may be connected to. Of the callbacks before a connection, only this one is told the
/// address and runs with none of librdkafka's locks held.
unsafe extern "C" fn resolve_in_turn(
    host: *const c_char,
    port: *const c_char,
    hints: *const libc::addrinfo,
    found: *mut *mut libc::addrinfo,
    opaque: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are getaddrinfo's, or all null but a result to free. The opaque pointer is the handle's
    // context, and a handle outlives its brokers' threads.
    unsafe {
        if host.is_null() {
            libc::freeaddrinfo(*found);
            return 0;
        }
        let context = &*opaque.cast::<Context>();
        let turn = lock(&context.login_pace).take_turn(&format!("{}:{}", text(host), text(port)), Instant::now());
        if let Some(turn) = turn {
            std::thread::sleep(turn.saturating_duration_since(Instant::now()));
            if let Some(source) = context.tokens.as_ref().filter(|_| context.has_had_token()) {
                give_token(context.holder_of_token.load(Relaxed), context, source.token_after_refusal());
            }
        }
        libc::getaddrinfo(host, port, hints, found)
    }
}

unsafe extern "C" fn refresh_token(native: *mut rd::rd_kafka_t, _: *const c_char, opaque: *mut c_void) {
    // SAFETY: the opaque pointer is the handle's context.
    let context = unsafe { &*opaque.cast::<Context>() };
    let Some(source) = &context.tokens else { return };
    let at_hand = source.token_at_hand().filter(|_| !context.has_had_token());
    // SAFETY: librdkafka passes its handle.
    unsafe { give_token(native, context, at_hand.map_or_else(|| source.token(), Ok)) };
}

/// # Safety
/// `native` is the valid handle of this context.
unsafe fn give_token(native: *mut rd::rd_kafka_t, context: &Context, token: anyhow::Result<Token>) {
    let set = token.and_then(|token| {
        let (value, principal) = (c_string(token.value.expose())?, c_string(&token.principal)?);
        let expires = token.expires.duration_since(UNIX_EPOCH)?.as_millis() as i64;
        let extensions = context.tokens.iter().flat_map(|source| &source.extensions);
        let extensions = extensions.map(|text| c_string(text)).collect::<Result<Vec<_>, _>>()?;
        let mut extensions: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
        // SAFETY: all strings are copied.
        let (code, complaint) = with_message(|buffer, len| unsafe {
            let (value, principal, count) = (value.as_ptr(), principal.as_ptr(), extensions.len());
            rd::rd_kafka_oauthbearer_set_token(
                native,
                value,
                expires,
                principal,
                extensions.as_mut_ptr(),
                count,
                buffer,
                len,
            )
        });
        anyhow::ensure!(code == OK, token.value.mask_in(&complaint));
        Ok(())
    });
    match set {
        Ok(()) => context.holder_of_token.store(native, Relaxed),
        Err(error) => {
            let trouble = c_string(&context.note_no_token(&error)).unwrap_or_default();
            // SAFETY: the string is copied. librdkafka reports it, and asks again after ten seconds.
            unsafe { rd::rd_kafka_oauthbearer_set_token_failure(native, trouble.as_ptr()) };
        }
    }
}
