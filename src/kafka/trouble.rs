//! What librdkafka's words for a failed connection mean.

pub(super) const HANGS_UP: &str =
    "a broker is unreachable, or hangs up as it does when it expects kafka.tls or kafka.sasl";
/// The Kerberos library says nothing while it waits.
pub(super) const SILENT_KDC: &str = "a broker or the Kerberos KDC does not answer";
const LOGIN_FAILED: &str = "the login failed (kafka.sasl)";

/// The first whose words are in the trouble counts.
const CAUSES: [(&str, &str); 8] = [
    ("no worthy mechs", "the login failed, as Cyrus SASL lacks its GSSAPI module (libsasl2-modules-gssapi-mit)"),
    ("no kerberos credentials", "the login failed, as the KDC gave no ticket for kafka.sasl.keytab_file"),
    ("sasl authentication", LOGIN_FAILED),
    ("oauthbearer token", LOGIN_FAILED),
    ("gssapi", LOGIN_FAILED),
    ("handshake", "TLS or the SASL handshake failed (kafka.tls, kafka.sasl)"),
    ("certificate", "TLS or the SASL handshake failed (kafka.tls, kafka.sasl)"),
    ("disconnected", HANGS_UP),
];

/// Which settings to look at.
pub(super) fn cause_of(trouble: &str) -> &'static str {
    let trouble = trouble.to_lowercase();
    let known = CAUSES.iter().find(|(words, _)| trouble.contains(words));
    known.map_or("a broker is unreachable (kafka.brokers, or the address that it advertises)", |(_, cause)| cause)
}

/// A broker hangs up in the state AUTH_REQ if it is too old to say that it refuses.
pub(super) fn is_refused_login(trouble: &str) -> bool {
    ["SASL authentication", "Unsupported SASL mechanism", "in state AUTH_REQ"]
        .iter()
        .any(|words| trouble.contains(words))
}
