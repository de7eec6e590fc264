//! What librdkafka calls on its own threads: for each line of its log, before and after each login, and for each token.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Instant, UNIX_EPOCH};

use rdkafka::bindings as rd;

use super::login_pace::LoginPace;
use super::native::{Code, OK, c_string, open, text, with_message};
use super::properties::Conf;
use super::secrets::Secrets;
use super::sign_in::{Token, TokenSource};
use super::trouble::is_refused_login;
use crate::lock;
use crate::telemetry::may_log;

const INTERCEPTOR: &CStr = c"login-pace";

thread_local! {
    /// Where this thread last connected to. Each connection has a thread of its own, and only the lookup of its name is
    /// told the address: the other callbacks know a coordinator's connection by its role.
    static ADDRESS: RefCell<String> = const { RefCell::new(String::new()) };
    static IS_LOGGING_IN: Cell<bool> = const { Cell::new(false) };
}

/// What librdkafka's callbacks need, and what is learnt of the cluster on the way.
pub(super) struct Context {
    secrets: Arc<Secrets>,
    tokens: Option<Arc<TokenSource>>,
    /// Set once this client has been given a token.
    holder_of_token: AtomicPtr<rd::rd_kafka_t>,
    login_pace: Mutex<LoginPace>,
    pace_changed: Condvar,
    pub last_trouble: Mutex<Option<String>>,
    /// The brokers that have answered since any connection last failed.
    pub answering: Mutex<HashSet<i32>>,
    /// The topic that is named when a question is only about the brokers.
    pub first_topic: OnceLock<String>,
    /// Only a client with `debug=feature` hears of it.
    pub saw_consumer_protocol: AtomicBool,
}

impl Context {
    pub fn new(secrets: Arc<Secrets>, tokens: Option<Arc<TokenSource>>) -> Box<Self> {
        Box::new(Self {
            secrets,
            tokens,
            holder_of_token: AtomicPtr::default(),
            login_pace: Mutex::default(),
            pace_changed: Condvar::new(),
            last_trouble: Mutex::default(),
            answering: Mutex::default(),
            first_topic: OnceLock::new(),
            saw_consumer_protocol: AtomicBool::new(false),
        })
    }

    /// # Safety
    /// This context stays at its address until the handle that is made of `conf` is destroyed.
    pub unsafe fn install(&self, conf: &Conf, logs_in: bool) {
        let opaque = (&raw const *self).cast_mut().cast();
        // SAFETY: as the caller promises.
        unsafe {
            rd::rd_kafka_conf_set_opaque(conf.ptr(), opaque);
            rd::rd_kafka_conf_set_log_cb(conf.ptr(), Some(log));
            if logs_in {
                open::rd_kafka_conf_set_resolve_cb(conf.ptr(), resolve_in_turn);
                rd::rd_kafka_conf_interceptor_add_on_new(conf.ptr(), INTERCEPTOR.as_ptr(), Some(watch_logins), opaque);
            }
            if self.has_tokens() {
                rd::rd_kafka_conf_set_oauthbearer_token_refresh_cb(conf.ptr(), Some(refresh_token));
                rd::rd_kafka_conf_enable_sasl_queue(conf.ptr(), 1);
            }
        }
    }

    pub fn has_tokens(&self) -> bool {
        self.tokens.is_some()
    }

    /// Blocks, so that a question's time does not run out while the first token is still being asked for.
    pub fn await_first_token(&self) {
        if let Some(Err(error)) = self.tokens.as_ref().filter(|_| !self.has_had_token()).map(|it| it.token()) {
            self.note_no_token(&error);
        }
    }

    /// The connections that wait for their turn see the change at once.
    pub fn change_pace(&self, change: impl FnOnce(&mut LoginPace)) {
        change(&mut lock(&self.login_pace));
        self.pace_changed.notify_all();
    }

    /// Blocks until a connection to this address may begin. True if it follows a refusal that may still hold.
    fn await_turn(&self, address: &str) -> bool {
        let (mut pace, now) = (lock(&self.login_pace), Instant::now());
        let Some(turn) = pace.take_turn(address, now) else { return false };
        let waited = self.pace_changed.wait_timeout_while(pace, turn - now, |pace| pace.is_pausing(address));
        waited.is_ok_and(|(pace, _)| pace.is_pausing(address))
    }

    fn note_login(&self, address: &str) {
        if lock(&self.login_pace).is_pausing(address) {
            self.change_pace(|pace| pace.note_login(address));
            tracing::info!(address, "a broker that had refused a login has taken one");
        }
    }

    pub fn mask(&self, text: String) -> String {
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
                    ADDRESS
                        .with_borrow(|address| context.change_pace(|pace| pace.note_refusal(address, Instant::now())));
                }
            }
            if may_log(&kind_of_line(&facility)) {
                tracing::warn!(facility, "kafka: {line}");
            }
        }
    }
}

/// How the summary of repeated lines names them.
fn kind_of_line(facility: &str) -> String {
    if facility == "FAIL" { "a connection to Kafka has failed".into() } else { format!("kafka: {facility}") }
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
        ADDRESS.set(format!("{}:{}", text(host), text(port)));
        if ADDRESS.with_borrow(|address| context.await_turn(address))
            && let Some(source) = context.tokens.as_ref().filter(|_| context.has_had_token())
        {
            give_token(context.holder_of_token.load(Relaxed), context, source.token_after_refusal());
        }
        libc::getaddrinfo(host, port, hints, found)
    }
}

/// A connection's state can be watched only from the moment that its client is made.
unsafe extern "C" fn watch_logins(
    native: *mut rd::rd_kafka_t,
    _: *const rd::rd_kafka_conf_t,
    opaque: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> Code {
    // SAFETY: librdkafka passes its handle, and copies the name.
    unsafe {
        rd::rd_kafka_interceptor_add_on_broker_state_change(native, INTERCEPTOR.as_ptr(), Some(note_state), opaque)
    }
}

unsafe extern "C" fn note_state(
    _: *mut rd::rd_kafka_t,
    _broker: i32,
    _protocol: *const c_char,
    _name: *const c_char,
    _port: c_int,
    state: *const c_char,
    opaque: *mut c_void,
) -> Code {
    // SAFETY: the opaque pointer is the handle's context, and librdkafka passes a valid string.
    let (context, state) = unsafe { (&*opaque.cast::<Context>(), text(state)) };
    let was_logging_in = IS_LOGGING_IN.replace(state.starts_with("AUTH_"));
    ADDRESS.with_borrow(|address| match &*state {
        "UP" => context.note_login(address),
        "DOWN" if was_logging_in => context.change_pace(|pace| pace.note_broken_login(address, Instant::now())),
        _ => {}
    });
    OK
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::kafka::client::Client;
    use crate::kafka::properties::{Kind, Properties};

    #[test]
    fn a_new_password_lets_the_connections_that_wait_go_at_once() {
        let client = Client::new(Kind::Producer, &Properties::default(), Arc::default(), None).unwrap();
        let (context, refused_at) = (client.context(), Instant::now() + Duration::from_mins(2));
        context.change_pace(|pace| pace.note_refusal("a:1", refused_at));
        // The connection forgets this one as it takes its turn, and then lets go of the lock only to wait.
        context.change_pace(|pace| pace.note_refusal("b:1", Instant::now() - Duration::from_mins(2)));
        let before = lock(&context.login_pace).clone();
        std::thread::scope(|scope| {
            let connection = scope.spawn(|| context.await_turn("a:1"));
            while *lock(&context.login_pace) == before {
                std::thread::yield_now();
            }
            client.set_login("user", "new").unwrap();
            assert!(!connection.join().unwrap());
        });
        assert!(Instant::now() < refused_at, "it has waited for its turn");
    }
}
