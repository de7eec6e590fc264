//! A compiled Protobuf schema. Messages name each other by their place in a list.

use std::collections::HashMap;

use anyhow::ensure;
use protox::prost_reflect::{EnumDescriptor, Kind as Declared, MessageDescriptor};

use super::link::{Files, is_googles};
use super::scalar::{Enum, GROUP, LENGTH, Scalar};
use super::well_known::WellKnown;
use crate::schema::fault::{Fault, Result};
use crate::schema::json::quoted;

pub struct Protobuf {
    pub(super) messages: Vec<Message>,
    by_name: HashMap<String, usize>,
    /// The messages at the top of the main file.
    top: Vec<usize>,
    has_implied_entries: bool,
}

pub(super) struct Message {
    pub name: String,
    /// By rising number.
    pub fields: Vec<Field>,
    /// By their own names and their JSON names.
    pub places: HashMap<String, usize>,
    pub well_known: Option<WellKnown>,
    is_map_entry: bool,
    children: Vec<usize>,
}

pub(super) struct Field {
    pub number: u32,
    pub name: String,
    /// `"name":`
    pub opening: String,
    pub kind: Kind,
    pub shape: Shape,
    /// Its place in its message's oneofs, if it shares one with other fields.
    pub oneof: Option<usize>,
}

pub(super) enum Kind {
    Scalar(Scalar),
    Message(usize),
    Group(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// Absent, it is zero.
    Plain,
    /// Absent, it is left out.
    Optional,
    Required,
    List {
        is_packed: bool,
    },
    /// A list of messages with two fields, the key and the value.
    Map(usize),
}

impl Kind {
    pub fn wire_type(&self) -> u8 {
        match self {
            Self::Scalar(scalar) => scalar.wire_type(),
            Self::Message(_) => LENGTH,
            Self::Group(_) => GROUP,
        }
    }
}

impl Message {
    pub fn place_of(&self, number: u64) -> Option<usize> {
        // Most messages number their fields from 1 with no gap.
        let likely = (number as usize).wrapping_sub(1);
        match self.fields.get(likely) {
            Some(field) if u64::from(field.number) == number => Some(likely),
            _ => self.fields.binary_search_by_key(&number, |field| field.number.into()).ok(),
        }
    }
}

struct Compiler {
    by_name: HashMap<String, usize>,
    enums: HashMap<String, std::sync::Arc<Enum>>,
}

impl Compiler {
    fn places(&self, messages: impl Iterator<Item = MessageDescriptor>) -> Vec<usize> {
        messages.map(|message| self.by_name[message.full_name()]).collect()
    }

    fn kind(&self, declared: Declared, is_group: bool) -> Kind {
        Kind::Scalar(match declared {
            Declared::Message(message) if is_group => return Kind::Group(self.by_name[message.full_name()]),
            Declared::Message(message) => return Kind::Message(self.by_name[message.full_name()]),
            Declared::Enum(own) => Scalar::Enum(self.enums[own.full_name()].clone()),
            Declared::Double => Scalar::Double,
            Declared::Float => Scalar::Float,
            Declared::Int32 => Scalar::Int32,
            Declared::Int64 => Scalar::Int64,
            Declared::Uint32 => Scalar::Uint32,
            Declared::Uint64 => Scalar::Uint64,
            Declared::Sint32 => Scalar::Sint32,
            Declared::Sint64 => Scalar::Sint64,
            Declared::Fixed32 => Scalar::Fixed32,
            Declared::Fixed64 => Scalar::Fixed64,
            Declared::Sfixed32 => Scalar::Sfixed32,
            Declared::Sfixed64 => Scalar::Sfixed64,
            Declared::Bool => Scalar::Bool,
            Declared::String => Scalar::String,
            Declared::Bytes => Scalar::Bytes,
        })
    }

    fn message(&self, message: &MessageDescriptor) -> anyhow::Result<Message> {
        let field = |number, name: &str, kind, shape, oneof| Field {
            number,
            name: name.into(),
            opening: quoted(name) + ":",
            kind,
            shape,
            oneof,
        };
        let own = message.fields().map(|it| {
            let kind = self.kind(it.kind(), it.is_group());
            let shape = match kind {
                Kind::Message(entry) if it.is_map() => Shape::Map(entry),
                _ if it.is_list() => Shape::List { is_packed: it.is_packed() },
                _ if it.is_required() => Shape::Required,
                _ if it.supports_presence() => Shape::Optional,
                _ => Shape::Plain,
            };
            let is_shared = it.containing_oneof().is_some_and(|oneof| oneof.fields().len() > 1);
            let oneof = is_shared.then(|| it.field_descriptor_proto().oneof_index() as usize);
            field(it.number(), it.name(), kind, shape, oneof)
        });
        let extensions = message.extensions().map(|it| {
            let shape = if it.is_list() { Shape::List { is_packed: it.is_packed() } } else { Shape::Optional };
            field(it.number(), it.json_name(), self.kind(it.kind(), it.is_group()), shape, None)
        });
        let mut fields: Vec<_> = own.chain(extensions).collect();
        fields.sort_by_key(|field| field.number);
        let is_single = |field: &Field| matches!(field.shape, Shape::Plain | Shape::Optional | Shape::Required);
        let is_pair = matches!(&fields[..], [key @ Field { kind: Kind::Scalar(scalar), .. }, value]
            if scalar.may_be_key() && is_single(key) && is_single(value));
        ensure!(is_pair || !message.is_map_entry(), "{} is no map's entry", message.full_name());
        let json_names = fields.iter().map(|it| message.get_field(it.number).map(|it| it.json_name().to_owned()));
        let json_names = json_names.zip(0..).filter_map(|(name, place)| Some((name?, place)));
        Ok(Message {
            name: message.full_name().into(),
            places: json_names.chain(fields.iter().map(|field| field.name.clone()).zip(0..)).collect(),
            fields,
            well_known: WellKnown::named(message.full_name()).filter(|_| is_googles(message.parent_file().name())),
            is_map_entry: message.is_map_entry(),
            children: self.places(message.child_messages()),
        })
    }
}

impl Protobuf {
    pub fn compile(files: Files) -> anyhow::Result<Self> {
        let (has_implied_entries, main) = (files.has_implied_entries, files.link()?);
        let pool = main.parent_pool();
        let symbols = |own: EnumDescriptor| {
            // In the order of their declaration, which `values` does not keep.
            let values =
                own.enum_descriptor_proto().value.iter().map(|value| (value.number(), value.name().to_owned()));
            (own.full_name().to_owned(), Enum::new(own.full_name(), values).into())
        };
        let compiler = Compiler {
            by_name: pool.all_messages().map(|message| message.full_name().to_owned()).zip(0..).collect(),
            enums: pool.all_enums().map(symbols).collect(),
        };
        let messages = pool.all_messages().map(|message| compiler.message(&message)).collect::<anyhow::Result<_>>()?;
        Ok(Self { messages, top: compiler.places(main.messages()), by_name: compiler.by_name, has_implied_entries })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.messages.iter().map(|message| &*message.name)
    }

    /// By its full name, or by its name at the top of the main file.
    pub fn named(&self, name: &str) -> Option<usize> {
        let is_meant = |&&own: &&usize| self.messages[own].name.rsplit('.').next() == Some(name);
        self.by_name.get(name).or_else(|| self.top.iter().find(is_meant)).copied()
    }

    /// Confluent's framing names a message by its place in the file, and then within each message.
    ///
    /// Python counts the entry types of maps there. Java counts what the schema's text shows, which is without them.
    pub fn at(&self, path: &[usize]) -> Result<usize> {
        let find = |counts_entries: bool| {
            let (mut level, mut found) = (&self.top, None);
            for &index in path {
                let own =
                    *level.iter().filter(|&&own| counts_entries || !self.messages[own].is_map_entry).nth(index)?;
                level = &self.messages[own].children;
                found = Some(own);
            }
            found.filter(|&own| !self.messages[own].is_map_entry)
        };
        match (find(true), (self.has_implied_entries && path.len() > 1).then(|| find(false)).flatten()) {
            (Some(one), Some(other)) if one != other => Err(Fault::new(
                "it may be either of two nested messages, since producers count a map before them differently",
            )),
            (one, other) => one.or(other).ok_or_else(|| Fault::new("the schema has no such message")),
        }
    }

    /// The message that an `Any` names, if the schema has it.
    pub(super) fn packed_in_any(&self, url: &str) -> Option<usize> {
        self.by_name.get(url.rsplit('/').next()?).copied()
    }

    /// For a message at the top of the main file.
    pub fn index_of(&self, message: usize) -> Option<usize> {
        self.top.iter().position(|&own| own == message)
    }
}
