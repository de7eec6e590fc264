//! A compiled Avro schema. Types name each other by their place in a list, so they may be recursive.

use std::collections::HashMap;

use super::leaf::Leaf;

pub struct Avro {
    pub(super) types: Vec<Named>,
    pub(super) root: usize,
}

pub(super) struct Named {
    /// Its full name, or for one without, that of its kind. A union's branches are told apart by it.
    pub name: String,
    pub kind: Type,
}

pub(super) enum Type {
    Leaf(Leaf),
    Record { fields: Vec<Field>, places: HashMap<String, usize> },
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
}

pub(super) struct Field {
    pub name: String,
    /// `"name":`, with a comma before it unless it is the first.
    pub opening: String,
    pub kind: usize,
    /// As JSON. It is checked only when it is used, since registries keep schemas with mistyped ones.
    pub default: Option<String>,
}

impl Avro {
    /// What a value may be. For a topic with many kinds of event, the schema is a union of them.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.branches().unwrap_or(std::slice::from_ref(&self.root)).iter().map(|&kind| &*self.types[kind].name)
    }

    pub(super) fn branches(&self) -> Option<&[usize]> {
        if let Type::Union(branches) = &self.types[self.root].kind { Some(branches) } else { None }
    }

    /// Confluent's serializers write such a value without its length.
    pub fn is_plain_bytes(&self) -> bool {
        self.types[self.root].name == "bytes"
    }
}
