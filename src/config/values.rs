//! The kinds of value that settings take, each read from text.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use hyper::Uri;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Implements serde and the schema through `FromStr` and `Display`, and lists each kind's parser by its format.
macro_rules! text_values {
    ($($kind:ty: $format:literal, $json_type:tt;)*) => {
        $(impl<'de> Deserialize<'de> for $kind {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl Serialize for $kind {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl JsonSchema for $kind {
            fn schema_name() -> Cow<'static, str> {
                $format.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": $json_type, "format": $format})
            }
        })*

        /// What is wrong with this text as a value of this format.
        pub(super) fn complaint(format: &str, text: &str) -> Option<&'static str> {
            match format {
                $($format => text.parse::<$kind>().err(),)*
                _ => None,
            }
        }
    };
}

text_values! {
    Span: "time-span", "string";
    Size: "byte-size", ["string", "integer"];
    Url: "http-url", "string";
    Listen: "listen-address", "string";
    TopicPattern: "topic-or-pattern", "string";
    Secret: "secret", ["string", "number"];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span =
            humantime::parse_duration(text).map_err(|_| "expected a time with its unit, such as 500ms, 30s or 10m")?;
        (span <= Duration::from_hours(24 * 30)).then_some(Self(span)).ok_or("is longer than 30 days")
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = whole_number(text).or_else(|| text.trim().parse::<ByteSize>().ok().map(|size| size.as_u64()));
        let bytes = bytes.ok_or("expected a size, such as 4096, 64KiB or 1GiB")?;
        (bytes <= 1 << 50).then_some(Self(bytes)).ok_or("is larger than 1PiB")
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = |(shift, _): &(u32, &str)| self.0 > 0 && self.0.trailing_zeros() >= *shift;
        let (shift, unit) = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(exact).unwrap_or((0, "B"));
        write!(f, "{}{unit}", self.0 >> shift)
    }
}

/// Helm writes a million as `1e+06`.
pub(super) fn whole_number(text: &str) -> Option<u64> {
    let number: f64 = text.trim().parse().ok()?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

/// It shows without what may be a token: its query, and all of its path but a short first word.
#[derive(Clone, PartialEq, Eq)]
pub struct Url(pub Uri);

impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected = "expected a URL, such as http://127.0.0.1:8080/events";
        let uri: Uri = text.trim().parse().map_err(|_| expected)?;
        let (Some("http" | "https"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(expected);
        };
        if authority.as_str().contains('@') {
            return Err(
                "credentials do not go in a URL; put an authorization header in app.headers, or a login in schemas.username",
            );
        }
        let port_is_valid = authority.port_u16().is_some() || authority.as_str() == authority.host();
        (port_is_valid && !authority.host().is_empty()).then(|| Self(uri.clone())).ok_or(expected)
    }
}

impl Url {
    pub(super) fn ends_with(&self, end: &str) -> bool {
        self.0.path().trim_end_matches('/').ends_with(end)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(uri) = self;
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        write!(f, "{}://{authority}/", uri.scheme_str().unwrap_or_default())?;
        let is_word = |text: &str| text.len() <= 12 && text.bytes().all(|byte| byte.is_ascii_lowercase());
        let path = uri.path().strip_prefix('/').unwrap_or_default();
        match path.split_once('/') {
            _ if is_word(path.trim_end_matches('/')) => f.write_str(path)?,
            Some((first, _)) if is_word(first) => write!(f, "{first}/{MASK}")?,
            _ => f.write_str(MASK)?,
        }
        uri.query().map_or(Ok(()), |_| write!(f, "?{MASK}"))
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listen {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Some(path) =
            text.strip_prefix("unix://").or(text.strip_prefix("unix:")).or(text.starts_with('/').then_some(text))
        {
            return Ok(Self::Unix(path.into()));
        }
        let address = text.replacen("localhost:", "127.0.0.1:", 1).parse();
        address.map(Self::Tcp).map_err(|_| "expected an address and a port, such as 127.0.0.1:9464, or unix:/path")
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.to_string_lossy().replace('\0', "@")),
        }
    }
}

/// Topics in which brokers keep their own state.
const INTERNAL_TOPICS: [&str; 5] =
    ["__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata", "__remote_log_metadata"];

/// A topic's name, or a regular expression that starts with `^`.
#[derive(Clone, Debug)]
pub enum TopicPattern {
    Name(String),
    Regex(regex_lite::Regex),
}

impl TopicPattern {
    /// Only its own name matches an internal topic.
    pub fn matches(&self, topic: &str) -> bool {
        match self {
            Self::Name(name) => name == topic,
            Self::Regex(regex) => regex.is_match(topic) && !INTERNAL_TOPICS.contains(&topic),
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) => Some(name),
            Self::Regex(_) => None,
        }
    }

    /// Whether Kafka allows a topic of this name.
    pub fn is_name(text: &str) -> bool {
        (1..=249).contains(&text.len())
            && !matches!(text, "." | "..")
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    }
}

impl FromStr for TopicPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            // It is what a template makes of `^{{ prefix }}` when the prefix is unset.
            "^" => Err("is an empty pattern; write ^.* to match every topic"),
            text if text.starts_with('^') => regex_lite::Regex::new(text).map(Self::Regex).map_err(
                |_| "is no valid pattern (the syntax is that of RE2, which has no lookahead and no backreferences)",
            ),
            text if Self::is_name(text) => Ok(Self::Name(text.into())),
            _ => Err("expected a topic's name (letters, digits, '.', '_' and '-'), or a pattern that starts with ^"),
        }
    }
}

impl fmt::Display for TopicPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Name(name) => name,
            Self::Regex(regex) => regex.as_str(),
        })
    }
}

pub const MASK: &str = "***";

/// Text that only `expose` shows.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// What a file holds now, without an editor's byte-order mark.
    pub fn read(path: &std::path::Path) -> std::io::Result<Self> {
        Ok(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}').into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn mask_in(&self, text: &str) -> String {
        // Masking a secret of a letter or two would only make the text unreadable.
        if self.0.len() < 4 { text.into() } else { text.replace(&self.0, MASK) }
    }
}

impl From<&str> for Secret {
    /// A final line end is an editor's or `echo`'s, not part of the secret.
    fn from(text: &str) -> Self {
        Self(text.trim_end_matches(['\r', '\n']).into())
    }
}

impl FromStr for Secret {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(text.into())
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_shows_nothing_that_may_be_a_token() {
        for (path, shown) in [
            ("", "/"),
            ("/events", "/events"),
            ("/events/", "/events/"),
            ("/events?key=abc", "/events?***"),
            ("/hooks/abc", "/hooks/***"),
            ("/bot123:abc/send", "/***"),
            ("/hunter2", "/***"),
        ] {
            let url = format!("http://app:80{path}").parse::<Url>().map(|url| url.to_string());
            assert_eq!(url, Ok(format!("http://app:80{shown}")));
        }
    }
}
