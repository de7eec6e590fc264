//! One librdkafka handle.

use std::sync::Arc;

use rdkafka::bindings as rd;

use super::callbacks::Context;
use super::login_pace::LoginPace;
use super::native::{Code, Error, Owned, Queue, c_string, open, with_message};
use super::properties::{Conf, Kind, Properties, is_sasl};
use super::secrets::Secrets;
use super::sign_in::TokenSource;
use super::trouble::{HANGS_UP, SILENT_KDC, cause_of};
use crate::lock;

struct Handle {
    native: Owned<rd::rd_kafka_t>,
    /// Outlives `native`, whose threads use it.
    context: Box<Context>,
    uses_kerberos: bool,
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
        let context = Context::new(secrets, tokens);
        let (native_kind, events) = match kind {
            Kind::Producer | Kind::Transactor => (rd::rd_kafka_type_t::RD_KAFKA_PRODUCER, rd::RD_KAFKA_EVENT_DR),
            _ => (
                rd::rd_kafka_type_t::RD_KAFKA_CONSUMER,
                rd::RD_KAFKA_EVENT_REBALANCE | rd::RD_KAFKA_EVENT_OFFSET_COMMIT,
            ),
        };
        // SAFETY: the context stays at its address until the handle is destroyed. A new handle owns its configuration.
        unsafe {
            context.install(&conf, properties.get("security.protocol").is_some_and(is_sasl));
            rd::rd_kafka_conf_set_events(conf.ptr(), events | rd::RD_KAFKA_EVENT_ERROR);
            let (native, complaint) =
                with_message(|buffer, len| rd::rd_kafka_new(native_kind, conf.ptr(), buffer, len));
            let native = Owned::new(native, destroy).ok_or_else(|| Error::new(context.mask(complaint)))?;
            conf.release();
            let handle = Handle { native, context, uses_kerberos: properties.get("sasl.mechanisms") == Some("GSSAPI") };
            if handle.context.has_tokens() {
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

    /// What the last failure to connect or log in points to. It quotes nothing.
    pub fn cause_of_silence(&self) -> Option<&'static str> {
        let uses_kerberos = self.handle().uses_kerberos;
        let known = lock(&self.context().last_trouble).as_ref().map(|trouble| cause_of(trouble, uses_kerberos));
        known.or(uses_kerberos.then_some(SILENT_KDC))
    }

    /// A timeout says nothing; the last failure to connect or log in says why.
    pub(super) fn explain(&self, error: Error) -> Error {
        let trouble = lock(&self.context().last_trouble).clone();
        let text = match (self.cause_of_silence(), trouble) {
            _ if !error.is_silence() => return error,
            (Some(cause), Some(trouble)) => format!("{cause}: {error}; last trouble: {trouble}"),
            (Some(cause), None) => format!("{cause}: {error}"),
            // librdkafka logs a refused connection, but not always one that the broker takes and then closes.
            (None, _) if error.code == Code::RD_KAFKA_RESP_ERR__TRANSPORT => format!("{HANGS_UP}: {error}"),
            (None, _) => return error,
        };
        Error { text, ..error }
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
        unsafe { Error::check_owned(rd::rd_kafka_sasl_set_credentials(self.ptr(), user.as_ptr(), password.as_ptr())) }?;
        self.context().change_pace(LoginPace::end_pauses);
        Ok(())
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
