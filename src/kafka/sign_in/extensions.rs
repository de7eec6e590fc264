//! The pairs that go to the broker beside a token.

use crate::config::{Extensions, Kafka};
use crate::kafka::properties::TOKEN_EXTENSIONS;

/// Names and values in turn, or else the setting that is wrong and why.
pub fn extensions(kafka: &Kafka) -> Result<Vec<String>, (String, &'static str)> {
    let (key, pairs) = match (&kafka.sasl.extensions, kafka.properties.get(TOKEN_EXTENSIONS)) {
        (None, None) => return Ok(Vec::new()),
        (Some(Extensions::Map(map)), None) => ("kafka.sasl.extensions".into(), Ok(map.clone().into_iter().collect())),
        (Some(Extensions::Text(text)), None) => ("kafka.sasl.extensions".into(), parse(text)),
        (None, Some(text)) => (format!("kafka.properties.{TOKEN_EXTENSIONS}"), parse(text)),
        (Some(_), Some(_)) => (format!("kafka.properties.{TOKEN_EXTENSIONS}"), Err("repeats kafka.sasl.extensions")),
    };
    pairs.and_then(checked).map_err(|what| (key, what))
}

/// `name=value` pairs with commas between them. `\,` is a comma in a value.
fn parse(text: &str) -> Result<Vec<(String, String)>, &'static str> {
    let (mut pairs, mut pair) = (Vec::new(), String::new());
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match letter {
            ',' => pairs.push(std::mem::take(&mut pair)),
            '\\' => pair.extend(letters.next()),
            _ => pair.push(letter),
        }
    }
    pairs.push(pair);
    let split = |pair: &String| {
        let (name, value) = pair.split_once('=').ok_or("expected name=value pairs, with commas between them")?;
        Ok((name.trim().into(), value.trim().into()))
    };
    pairs.iter().filter(|pair| !pair.trim().is_empty()).map(split).collect()
}

/// By RFC 7628, section 3.1.
fn checked(pairs: Vec<(String, String)>) -> Result<Vec<String>, &'static str> {
    for (name, value) in &pairs {
        if name.is_empty() || name == "auth" || !name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Err("SASL takes only letters in an extension's name, and not the name auth");
        }
        if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
            return Err("an extension's value must be ASCII text, and not empty");
        }
    }
    Ok(pairs.into_iter().flat_map(|(name, value)| [name, value]).collect())
}

#[cfg(test)]
mod tests {
    use super::{checked, parse};

    #[test]
    fn an_escaped_comma_stays_in_its_value() {
        let expected = ["cluster", "lkc-1", "pools", "a,b=c"].map(String::from).to_vec();
        assert_eq!(parse(r"cluster=lkc-1, pools=a\,b=c,").and_then(checked), Ok(expected));
    }

    #[test]
    fn what_sasl_cannot_carry_is_refused() {
        for text in ["pools=a,b", "auth=x", "pool_id=x", "pool=", "pool=é", "pool=a\u{1}b"] {
            assert!(parse(text).and_then(checked).is_err(), "{text}");
        }
    }
}
