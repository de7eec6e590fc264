//! What follows from `kafka.tls` and `kafka.sasl`, and which of their settings go together.

use super::problems::Problems;
use super::settings::{Kafka, Mechanism, Sasl, spelling};

pub(super) fn complete(kafka: &mut Kafka, problems: &mut Problems) {
    take_oidc_properties(kafka, problems);
    if kafka.sasl.mechanism == Some(Mechanism::Gssapi)
        && let Some(keytab) = kafka.properties.remove("sasl.kerberos.keytab")
    {
        kafka.sasl.keytab_file = Some(keytab.into());
    }
    let tls = &mut kafka.tls;
    let has_files = tls.ca_file.is_some() || tls.cert_file.is_some() || tls.key_file.is_some();
    let by_default = kafka.sasl.mechanism.is_some_and(Mechanism::is_of_a_cloud);
    tls.enabled = Some(has_files || tls.enabled.unwrap_or(by_default));
}

/// Tokens are fetched here and not by librdkafka, whose names for these settings work all the same.
fn take_oidc_properties(kafka: &mut Kafka, problems: &mut Problems) {
    if !kafka.properties.get("sasl.oauthbearer.method").is_some_and(|method| method.eq_ignore_ascii_case("oidc")) {
        return;
    }
    if let Some(other) = kafka.sasl.mechanism.filter(|&other| other.is_of_a_cloud() || other == Mechanism::Gssapi) {
        let what = format!("would replace {}; remove it, and the other OIDC properties", spelling(other));
        return problems.add("kafka.properties.sasl.oauthbearer.method", what);
    }
    let mut take = |name| kafka.properties.remove(&format!("sasl.oauthbearer.{name}"));
    take("method");
    let sasl = &mut kafka.sasl;
    sasl.mechanism = Some(Mechanism::Oauthbearer);
    sasl.username = take("client.id").or(sasl.username.take());
    sasl.password = take("client.secret").as_deref().map(Into::into).or(sasl.password.take());
    sasl.scope = take("scope").or(sasl.scope.take());
    match take("token.endpoint.url").map(|url| url.parse()) {
        Some(Ok(url)) => sasl.token_url = Some(url),
        Some(Err(what)) => problems.add("kafka.properties.sasl.oauthbearer.token.endpoint.url", what),
        None => {}
    }
}

pub(super) fn check(Kafka { tls, sasl, .. }: &Kafka, problems: &mut Problems) {
    let paired = tls.cert_file.is_some() == tls.key_file.is_some();
    problems.require(paired, "kafka.tls.key_file", "goes together with kafka.tls.cert_file");

    let passwords = usize::from(sasl.password.is_some()) + usize::from(sasl.password_file.is_some());
    let tokens = usize::from(sasl.token_file.is_some()) + usize::from(sasl.token_url.is_some());
    let Some(mechanism) = sasl.mechanism else {
        let is_unused = sasl.username.is_none() && passwords + tokens == 0 && unused_settings(sasl).is_empty();
        return problems.require(is_unused, "kafka.sasl.mechanism", "is required with the other kafka.sasl settings");
    };
    for (name, used_with) in unused_settings(sasl) {
        problems.add(format!("kafka.sasl.{name}"), format!("is used only with {used_with}"));
    }
    if mechanism == Mechanism::Oauthbearer {
        problems.require(tokens == 1, "kafka.sasl.token_file", "OAUTHBEARER needs either this or kafka.sasl.token_url");
    } else {
        problems.require(tokens == 0, "kafka.sasl.mechanism", "must be OAUTHBEARER to use a token");
    }
    let needs_password = match mechanism {
        Mechanism::Plain | Mechanism::Scram256 | Mechanism::Scram512 => true,
        Mechanism::Oauthbearer => sasl.token_url.is_some(),
        _ => {
            let what = format!("{} takes no username and no password", spelling(mechanism));
            problems.require(sasl.username.is_none() && passwords == 0, "kafka.sasl.mechanism", &what);
            false
        }
    };
    if needs_password {
        problems.require(sasl.username.is_some(), "kafka.sasl.username", "is required");
        problems.require(passwords == 1, "kafka.sasl.password", "give either this or kafka.sasl.password_file");
    }
    if mechanism == Mechanism::Gssapi {
        let what = "GSSAPI needs a build with Kerberos: cargo install --features kerberos";
        problems.require(cfg!(feature = "kerberos"), "kafka.sasl.mechanism", what);
        problems.require(sasl.keytab_file.is_some(), "kafka.sasl.keytab_file", "is required");
    }
    let has_nul = sasl.keytab_file.as_ref().is_some_and(|path| path.to_string_lossy().contains('\0'));
    problems.require(!has_nul, "kafka.sasl.keytab_file", "holds a NUL");
    let is_region = |name: &String| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    problems.require(sasl.region.iter().all(is_region), "kafka.sasl.region", "expected a name such as eu-west-1");
    let is_role = |arn: &String| arn.starts_with("arn:") && arn.contains(":role/");
    problems.require(
        sasl.role_arn.iter().all(is_role),
        "kafka.sasl.role_arn",
        "expected arn:aws:iam::ACCOUNT:role/NAME",
    );
}

/// The settings that are given and would do nothing, each with what it needs.
fn unused_settings(sasl: &Sasl) -> Vec<(&'static str, &'static str)> {
    let is = |mechanism| sasl.mechanism == Some(mechanism);
    let takes_tokens = sasl.mechanism.is_some_and(Mechanism::takes_tokens);
    let has_no_scopes = is(Mechanism::AwsMskIam) || is(Mechanism::GoogleWorkloadIdentity);
    let settings = [
        ("audience", sasl.audience.is_some() && sasl.token_url.is_none(), "kafka.sasl.token_url"),
        ("scope", sasl.scope.is_some() && has_no_scopes, "kafka.sasl.token_url or AZURE_WORKLOAD_IDENTITY"),
        ("extensions", sasl.extensions.is_some() && !takes_tokens, "OAUTHBEARER or a cloud's mechanism"),
        ("region", sasl.region.is_some() && !is(Mechanism::AwsMskIam), "AWS_MSK_IAM"),
        ("role_arn", sasl.role_arn.is_some() && !is(Mechanism::AwsMskIam), "AWS_MSK_IAM"),
        ("keytab_file", sasl.keytab_file.is_some() && !is(Mechanism::Gssapi), "GSSAPI"),
    ];
    settings.into_iter().filter(|(_, is_unused, _)| *is_unused).map(|(name, _, needs)| (name, needs)).collect()
}
