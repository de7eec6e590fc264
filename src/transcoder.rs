//! Makes JSON of a message by its schema, which a registry or a file gives.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Context;

use crate::app::{KnownSchema, Routes};
use crate::config::{Longs, Settings};
use crate::engine::{Codec, NotDecoded, Route};
use crate::lock;
use crate::payload::{Body, Defect, PATIENCE, Reason, Record, SchemaLabel, Store, Whole};
use crate::registry::{Found, Registry, Wanted};
use crate::replay::Replay;
use crate::schema::{Cause, Fault, Framing, MAX_VALUE, Output, Schema, Selection, Side, written};

/// Any framing lies within this many bytes.
const FRAME_ROOM: u64 = 4 << 10;
/// A few bytes can stand for a great many nulls or zeros. Their JSON may have this much, and so much more for each byte.
const FREE_OUTPUT: u64 = 16 << 20;
const OUTPUT_FOR_BYTE: u64 = 1000;

/// The schemas that the settings name by their files.
pub struct SchemaFiles {
    pub main: Option<Arc<Schema>>,
    /// By route.
    routes: Vec<Option<Arc<Schema>>>,
}

impl SchemaFiles {
    /// Blocks.
    pub fn load(Settings { schemas, app, .. }: &Settings) -> anyhow::Result<Self> {
        let load = |key: &str, file: Option<&Path>, message: Option<&str>| {
            let load =
                |file: &Path| Schema::from_file(file, message).with_context(|| format!("{key} ({})", file.display()));
            file.map(load).transpose().map(|schema| schema.map(Arc::new))
        };
        let routes = app.routes.iter().map(|route| &route.schemas).enumerate().map(|(index, own)| {
            load(&format!("app.routes[{index}].schemas.file"), own.file.as_deref(), own.message.as_deref())
        });
        let main = load("schemas.file", schemas.file.as_deref(), schemas.message.as_deref())?;
        Ok(Self { main, routes: routes.collect::<anyhow::Result<_>>()? })
    }

    fn of(&self, route: Route) -> Option<&Arc<Schema>> {
        self.routes.get(route.rule).and_then(Option::as_ref).or(self.main.as_ref())
    }
}

pub struct Transcoder {
    pub registry: Option<Arc<Registry>>,
    pub files: SchemaFiles,
    framing: Framing,
    decodes_keys: bool,
    quotes_longs: bool,
    /// In a replay with another body. That is JSON already, and has the label of the body that it stands in for.
    mended: Option<Option<Arc<SchemaLabel>>>,
    routes: Arc<Routes>,
    store: Store,
    max_size: u64,
    /// A large value is in memory whole, so one is decoded at a time.
    large: Mutex<()>,
}

/// A schema, and what it makes of one key or value.
type Typed = (Arc<Schema>, Selection);

fn undecodable(detail: String) -> NotDecoded {
    NotDecoded::Defect(Codec::Schema, Defect::undecodable(detail))
}

fn too_large(detail: String) -> NotDecoded {
    NotDecoded::Defect(Codec::Schema, Defect::new(Reason::TooLarge, detail))
}

fn not_decoded(side: Side, fault: Fault) -> NotDecoded {
    match fault.cause() {
        Cause::Output(error) => NotDecoded::Unavailable(error),
        Cause::TooLarge(limit) => too_large(format!("the {}'s JSON would have over {limit} bytes", side.name())),
        cause => undecodable(format!("the {} does not fit its schema: {}", side.name(), Fault::from(cause))),
    }
}

impl Transcoder {
    /// `None` if the settings name no schema. `on_lookup_end` is as the registry takes it.
    pub fn new(
        settings: &Settings,
        replay: Option<&Replay>,
        routes: Arc<Routes>,
        store: Store,
        on_lookup_end: impl Fn(u64) + Send + Sync + 'static,
    ) -> anyhow::Result<Option<Arc<Self>>> {
        let (schemas, files) = (&settings.schemas, SchemaFiles::load(settings)?);
        if !schemas.are_set() && files.routes.iter().all(Option::is_none) {
            return Ok(None);
        }
        Ok(Some(Arc::new(Self {
            registry: Registry::new(schemas, on_lookup_end),
            files,
            framing: schemas.framing(),
            decodes_keys: schemas.keys,
            quotes_longs: schemas.longs == Longs::String,
            mended: replay.and_then(Replay::mended).map(|mended| mended.schema.clone()),
            routes,
            store,
            max_size: settings.payload.max_size.0,
            large: Mutex::new(()),
        })))
    }

    /// Whether a record that needs no joining or decompressing still needs `decode`.
    pub fn applies(&self, record: &Record, route: Route) -> bool {
        let is_framed =
            |side, bytes| self.registry.is_some() && !matches!(self.framing.parse(record, side, bytes), Ok(None));
        let has_schema = self.mended.is_some() || self.files.of(route).is_some();
        record.value().is_some_and(|value| has_schema || is_framed(Side::Value, value))
            || self.decodes_keys && record.key().is_some_and(|key| is_framed(Side::Key, key))
    }

    /// For such a record.
    pub fn schema_at_hand(&self, topic: &Arc<str>, record: &Record) -> KnownSchema {
        let typed = record.value().map(|value| self.type_of_value(topic, record, value, Route::UNDECIDED));
        typed.transpose().map_or(KnownSchema::NotYet, |typed| KnownSchema::Is(self.label(typed.flatten().as_ref())))
    }

    fn label(&self, typed: Option<&Typed>) -> Option<Arc<SchemaLabel>> {
        typed.map(|(schema, selection)| schema.label(*selection).clone()).or_else(|| self.mended.clone()?)
    }

    fn type_of_value(
        &self,
        topic: &Arc<str>,
        head: &Record,
        start: &[u8],
        route: Route,
    ) -> Result<Option<Typed>, NotDecoded> {
        match self.files.of(route) {
            _ if self.mended.is_some() || head.value().is_none() => Ok(None),
            Some(schema) => {
                let selection = schema.select(None, start).map_err(|fault| not_decoded(Side::Value, fault))?;
                Ok(Some((schema.clone(), selection)))
            }
            None => self.type_of_framed(topic, head, Side::Value, start),
        }
    }

    fn type_of_framed(
        &self,
        topic: &Arc<str>,
        head: &Record,
        side: Side,
        start: &[u8],
    ) -> Result<Option<Typed>, NotDecoded> {
        let (Some(registry), blame) = (&self.registry, |fault| not_decoded(side, fault)) else { return Ok(None) };
        let Some(frame) = self.framing.parse(head, side, start).map_err(blame)? else { return Ok(None) };
        let schema = match registry.get(&Wanted { topic: topic.clone(), side, id: Some(frame.id) }) {
            Found::Settled(outcome) => outcome.map_err(|why| undecodable(format!("for the {}, {why}", side.name())))?,
            Found::Pending(lookup) => return Err(NotDecoded::AwaitsLookup(lookup)),
        };
        let selection = schema.select(Some(&frame), start).map_err(blame)?;
        Ok(Some((schema, selection)))
    }

    /// Unless it `may_block`, it is `Unavailable` for a message whose JSON needs the spill.
    pub fn decode(
        &self,
        mut whole: Whole,
        topic: &Arc<str>,
        route: Route,
        may_block: bool,
    ) -> Result<Whole, NotDecoded> {
        let start = whole.body.start(FRAME_ROOM).map_err(NotDecoded::Unavailable)?;
        // Both are asked for before either is waited for.
        let key = whole.head.key().filter(|_| self.decodes_keys);
        let of_key = key.map(|key| self.type_of_framed(topic, &whole.head, Side::Key, key)).transpose();
        let of_value = self.type_of_value(topic, &whole.head, &start, route)?;
        whole.schema = self.label(of_value.as_ref());
        if route == Route::UNDECIDED {
            return Err(NotDecoded::Routed(self.routes.route(topic, &whole.head, || KnownSchema::Is(whole.schema))));
        }
        let decode_key = |((schema, selection), key): (Typed, &[u8])| {
            written(|out| schema.decode(selection, key, self.quotes_longs, out))
                .map_err(|fault| not_decoded(Side::Key, fault))
        };
        let key = of_key?.flatten().zip(key).map(decode_key).transpose()?;
        if let Some(typed) = &of_value {
            whole.body = self.decode_value(typed, &whole.body, may_block)?;
        }
        whole.stored_key = key.as_ref().and(whole.head.key()).map(Into::into);
        let is_framing =
            |name| whole.schema.is_some() && Side::Value.owns(name) || key.is_some() && Side::Key.owns(name);
        if key.is_some() || whole.head.headers().any(|(name, _)| is_framing(name)) {
            let head = &whole.head;
            let (value, headers) =
                (head.value().map(|_| &[][..]), head.headers().filter(|(name, _)| !is_framing(name)));
            whole.head = Record::new(key.as_deref().or(head.key()), value, headers).at(head.offset, head.timestamp);
        }
        Ok(whole)
    }

    fn decode_value(&self, (schema, selection): &Typed, body: &Body, may_block: bool) -> Result<Body, NotDecoded> {
        if schema.is_json() {
            return Ok(body.slice(selection.skip as u64..body.size()));
        }
        if body.size() > MAX_VALUE {
            return Err(too_large(format!("a schema decodes at most {MAX_VALUE} bytes")));
        }
        let limit = self.max_size.min(FREE_OUTPUT + OUTPUT_FOR_BYTE * body.size());
        let decode = |flush: &mut dyn FnMut(&[u8]) -> io::Result<()>| {
            let value = body.to_bytes().map_err(NotDecoded::Unavailable)?;
            let mut out = Output::new(3 * value.len(), limit, flush);
            let decoded = schema.decode(*selection, &value, self.quotes_longs, &mut out);
            decoded.and_then(|()| out.finish()).map_err(|fault| not_decoded(Side::Value, fault))
        };
        if !may_block {
            let no_room = || io::Error::from(io::ErrorKind::WouldBlock);
            let json = decode(&mut |_| Err(no_room()))?;
            return self.store.hold(json).map(Body::Memory).ok_or_else(|| NotDecoded::Unavailable(no_room()));
        }
        let (_alone, mut spool) = (lock(&self.large), self.store.spool(PATIENCE));
        let rest = decode(&mut |block| spool.push(block))?;
        spool.push(&rest).map_err(NotDecoded::Unavailable)?;
        Ok(spool.finish())
    }
}
