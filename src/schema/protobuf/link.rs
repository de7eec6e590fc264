//! From a Protobuf schema's files, as text or as descriptors, to one linked pool.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost::Message as _;
use protox::prost_reflect::FileDescriptor;
use protox::prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet,
    UninterpretedOption,
};

use super::built_in;
use crate::payload::without_byte_order_mark;
use crate::schema::limits::{MAX_NAME, MAX_SCHEMA};

/// The linker recurses for each import of an import.
const MAX_FILES: usize = 300;
/// What a registry's schema is called. Its references have names of their own.
const MAIN: &str = "(schema)";

/// A schema's files by name, before they are linked.
#[derive(Default)]
pub struct Files {
    main: String,
    files: HashMap<String, FileDescriptorProto>,
    /// Whether the main file is text, whose maps have no entry types until it is parsed.
    pub has_implied_entries: bool,
    /// The bytes that they came from.
    size: usize,
}

impl Files {
    /// A registry gives text, or a descriptor in Base64.
    pub fn from_registry<'a>(text: &'a [u8], references: impl Iterator<Item = (&'a str, &'a [u8])>) -> Result<Self> {
        let mut files = Self { main: MAIN.into(), ..Self::default() };
        for (name, text) in references.chain([(MAIN, text)]) {
            match BASE64_STANDARD.decode(text.trim_ascii()) {
                Ok(bytes) => files.add(name, FileDescriptorProto::decode(&*bytes)?, bytes.len())?,
                Err(_) => files.add_text(name, text)?,
            }
        }
        Ok(files)
    }

    /// As `protoc --include_imports` writes it, with the main file last.
    pub fn from_descriptor_set(bytes: &[u8]) -> Result<Self> {
        let mut files = Self::default();
        for file in FileDescriptorSet::decode(bytes).context("it is no descriptor set")?.file {
            files.main = file.name().into();
            files.add(&files.main.clone(), file, 0)?;
        }
        Ok(files)
    }

    /// Its imports are looked for beside it, and in each folder above it.
    pub fn from_path(path: &Path) -> Result<Self> {
        let (path, mut files) = (std::path::absolute(path)?, Self { main: MAIN.into(), ..Self::default() });
        let mut unread: Vec<(String, PathBuf)> = vec![(MAIN.into(), path.clone())];
        while let Some((name, file)) = unread.pop() {
            if files.files.contains_key(&name) {
                continue;
            }
            files.add_text(&name, &std::fs::read(&file).with_context(|| file.display().to_string())?)?;
            for import in &files.files[&name].dependency {
                let found = path.ancestors().skip(1).map(|folder| folder.join(import)).find(|file| file.is_file());
                unread.extend(found.map(|file| (import.clone(), file)));
            }
        }
        Ok(files)
    }

    fn add_text(&mut self, name: &str, text: &[u8]) -> Result<()> {
        let text = String::from_utf8_lossy(without_byte_order_mark(text));
        self.has_implied_entries |= name == MAIN && !text.contains("map_entry");
        // This form of the error has the line and the column.
        let file = File::from_source(name, &text).map_err(|error| anyhow!("{error:?}"))?;
        self.add(name, file.into(), text.len())
    }

    fn add(&mut self, name: &str, mut file: FileDescriptorProto, size: usize) -> Result<()> {
        self.size += size;
        ensure!(
            self.files.len() < MAX_FILES && self.size <= MAX_SCHEMA,
            "it has over {MAX_FILES} files, or over 4 MiB"
        );
        ensure!(matches!(file.syntax(), "" | "proto2" | "proto3"), "only proto2 and proto3 are known, and no edition");
        let longest = file.package().len() + longest_name(&file.message_type, &file.enum_type);
        ensure!(longest <= MAX_NAME, "a name has over {MAX_NAME} bytes");
        file.syntax.take_if(|syntax| syntax.is_empty());
        file.name = Some(name.into());
        file.options = None;
        file.source_code_info = None;
        file.service = Vec::new();
        drop_options(&mut file.message_type, &mut file.enum_type, &mut file.extension);
        self.files.insert(name.into(), file);
        Ok(())
    }

    /// Gives the main file, which knows its pool.
    pub fn link(self) -> Result<FileDescriptor> {
        let main = self.main.clone();
        let mut compiler = protox::Compiler::with_file_resolver(self);
        compiler.open_file(&main)?;
        compiler.descriptor_pool().get_file_by_name(&main).context("it has no file")
    }
}

fn longest_name(messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) -> usize {
    let of_message = |it: &DescriptorProto| it.name().len() + longest_name(&it.nested_type, &it.enum_type);
    messages.iter().map(of_message).chain(enums.iter().map(|it| it.name().len())).max().map_or(0, |len| 1 + len)
}

/// Custom options say nothing of the bytes, and would need their own imports to be understood.
fn drop_options(
    messages: &mut [DescriptorProto],
    enums: &mut [EnumDescriptorProto],
    fields: &mut [FieldDescriptorProto],
) {
    let matters = |option: &UninterpretedOption| {
        let is_known = |name: &str| ["packed", "map_entry", "allow_alias"].contains(&name);
        matches!(&option.name[..], [only] if !only.is_extension && is_known(&only.name_part) && option.aggregate_value.is_none())
    };
    for field in fields {
        field.default_value = None;
        field.options.iter_mut().for_each(|options| options.uninterpreted_option.retain(matters));
    }
    for own in enums {
        own.options.iter_mut().for_each(|options| options.uninterpreted_option.retain(matters));
        own.value.iter_mut().for_each(|value| value.options = None);
    }
    for message in messages {
        message.options.iter_mut().for_each(|options| options.uninterpreted_option.retain(matters));
        message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
        message.extension_range.iter_mut().for_each(|range| range.options = None);
        drop_options(&mut message.nested_type, &mut message.enum_type, &mut message.field);
        drop_options(&mut [], &mut [], &mut message.extension);
    }
}

/// Whether this is one of the files whose types have JSON forms of their own.
pub(super) fn is_googles(file: &str) -> bool {
    GoogleFileResolver::new().open_file(file).is_ok()
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> std::result::Result<File, protox::Error> {
        GoogleFileResolver::new().open_file(name).or_else(|missing| match self.files.get(name) {
            Some(file) => Ok(file.clone().into()),
            None => File::from_source(name, &built_in::source(name).ok_or(missing)?),
        })
    }
}
