//! What is asked of a registry to get a schema with its references: by Confluent's API, or by Apicurio's.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::client::{Client, Failure, escaped};
use crate::schema::{Framing, Language, MAX_SCHEMA, SchemaId, Source};

const MAX_REFERENCES: usize = 256;

pub(super) struct Api {
    pub client: Client,
    pub framing: Framing,
}

/// One schema, whose references are yet to be asked for.
struct Document {
    language: Language,
    text: Vec<u8>,
    references: Vec<Reference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    name: String,
    #[serde(alias = "artifactId")]
    subject: String,
    group_id: Option<String>,
    /// A number or text.
    version: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    id: Option<u64>,
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    global_id: u64,
    content_id: u64,
}

fn language_named(name: &str) -> Result<Language, Failure> {
    match name {
        "AVRO" => Ok(Language::Avro),
        "PROTOBUF" => Ok(Language::Protobuf),
        "JSON" => Ok(Language::Json),
        _ => Err(Failure::Unusable("it is none of Avro, Protobuf and JSON Schema".into())),
    }
}

/// Apicurio does not always say which it is. Only Avro has a `type` that is none of JSON Schema's, or has no `$schema`.
fn language_of(text: &[u8]) -> Language {
    match serde_json::from_slice::<Value>(text) {
        Err(_) if !text.trim_ascii_start().starts_with(b"{") => Language::Protobuf,
        Ok(Value::Object(schema))
            if schema.contains_key("$schema") || schema.get("type").is_none_or(|kind| kind == "object") =>
        {
            Language::Json
        }
        _ => Language::Avro,
    }
}

impl Registered {
    fn document(self) -> Result<Document, Failure> {
        let language = language_named(self.schema_type.as_deref().unwrap_or("AVRO"))?;
        Ok(Document { language, text: self.schema.into(), references: self.references.unwrap_or_default() })
    }
}

impl Api {
    pub async fn by_id(&self, id: SchemaId, subject: &str) -> Result<Source, Failure> {
        let largest = if self.framing == Framing::Confluent { i32::MAX as u64 } else { i64::MAX as u64 };
        let document = match (self.framing, id) {
            // A registry takes such a number for a wrong path.
            (_, SchemaId::Number(number) | SchemaId::Content(number)) if number > largest => Err(Failure::Unknown),
            (_, SchemaId::Guid(_)) => self.confluent(&format!("/schemas/guids/{id}")).await,
            // The subject tells the context in which the id counts. Some registries also insist that it has the schema.
            (Framing::Confluent, _) => {
                match self.confluent(&format!("/schemas/ids/{id}?subject={}", escaped(subject))).await {
                    Err(Failure::Unknown) => self.confluent(&format!("/schemas/ids/{id}")).await,
                    found => found,
                }
            }
            (_, SchemaId::Number(_)) => self.apicurio(&format!("/ids/globalIds/{id}"), "").await,
            (_, SchemaId::Content(_)) => self.apicurio(&format!("/ids/contentIds/{id}"), "").await,
        };
        self.complete(document?).await
    }

    pub async fn latest(&self, subject: &str) -> Result<(SchemaId, Source), Failure> {
        let name = escaped(subject);
        let id = match self.framing {
            Framing::Confluent => {
                let latest: Registered = self.client.get_json(&format!("/subjects/{name}/versions/latest")).await?;
                let id = SchemaId::Number(latest.id.ok_or_else(|| anyhow::anyhow!("its answer has no id"))?);
                return Ok((id, self.complete(latest.document()?).await?));
            }
            Framing::Apicurio2 => {
                let path = format!("/groups/default/artifacts/{name}/meta");
                SchemaId::Number(self.client.get_json::<Version>(&path).await?.global_id)
            }
            Framing::Apicurio3 => {
                let path = format!("/groups/default/artifacts/{name}/versions/branch=latest");
                SchemaId::Content(self.client.get_json::<Version>(&path).await?.content_id)
            }
        };
        Ok((id, self.by_id(id, subject).await?))
    }

    async fn confluent(&self, path: &str) -> Result<Document, Failure> {
        self.client.get_json::<Registered>(path).await?.document()
    }

    async fn apicurio(&self, path: &str, content: &str) -> Result<Document, Failure> {
        let received = self.client.get(&format!("{path}{content}")).await?;
        let references = self.client.get_json(&format!("{path}/references")).await?;
        let named = received.headers.get("x-registry-artifacttype").and_then(|name| name.to_str().ok());
        let language = named.map_or_else(|| Ok(language_of(&received.body)), language_named)?;
        Ok(Document { language, text: received.body, references })
    }

    async fn referenced(&self, Reference { subject, group_id, version, .. }: &Reference) -> Result<Document, Failure> {
        let version = escaped(&version.as_str().map_or_else(|| version.to_string(), Into::into));
        let (subject, group) = (escaped(subject), escaped(group_id.as_deref().unwrap_or("default")));
        let artifact = format!("/groups/{group}/artifacts/{subject}/versions/{version}");
        match self.framing {
            Framing::Confluent => self.confluent(&format!("/subjects/{subject}/versions/{version}?deleted=true")).await,
            Framing::Apicurio2 => self.apicurio(&artifact, "").await,
            Framing::Apicurio3 => self.apicurio(&artifact, "/content").await,
        }
    }

    /// Gets each reference once, and puts it after its own references.
    async fn complete(&self, Document { language, text, references }: Document) -> Result<Source, Failure> {
        let (mut size, mut seen) = (text.len(), HashSet::new());
        let (mut done, mut open) = (Vec::new(), vec![(String::new(), text, references.into_iter())]);
        while let Some((name, text, mut references)) = open.pop() {
            // A JSON Schema is not read, so it needs none.
            let Some(next) = references.find(|next| language != Language::Json && seen.insert(next.name.clone()))
            else {
                done.push((name, text));
                continue;
            };
            let document = match self.referenced(&next).await {
                Err(Failure::Unknown) => Err(Failure::Unusable(format!("its reference {} is unknown", next.name))),
                found => found,
            }?;
            size += document.text.len();
            if seen.len() > MAX_REFERENCES || size > MAX_SCHEMA {
                return Err(Failure::Unusable(format!("it has over {MAX_REFERENCES} references, or over 4 MiB")));
            }
            open.extend([(name, text, references), (next.name, document.text, document.references.into_iter())]);
        }
        Ok(Source { language, text: done.pop().unwrap_or_default().1, references: done })
    }
}
