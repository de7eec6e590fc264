//! What librdkafka's words for a failed connection mean.

pub(super) const HANGS_UP: &str =
    "a broker is unreachable, or hangs up as it does when it expects kafka.tls or kafka.sasl";
/// The Kerberos library says nothing while it waits.
pub(super) const SILENT_KDC: &str = "the Kerberos KDC (see krb5.conf) or a broker (kafka.brokers) does not answer";
const UNREACHABLE: &str = "a broker is unreachable (kafka.brokers, or the address that it advertises)";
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
pub(super) fn cause_of(trouble: &str, uses_kerberos: bool) -> &'static str {
    let trouble = trouble.to_lowercase();
    match CAUSES.iter().find(|(words, _)| trouble.contains(words)).map_or(UNREACHABLE, |(_, cause)| cause) {
        // The trouble may be long over, and a wait for the KDC leaves none.
        UNREACHABLE | HANGS_UP if uses_kerberos => SILENT_KDC,
        cause => cause,
    }
}

/// A broker hangs up in the state AUTH_REQ if it is too old to say that it refuses.
pub(super) fn is_refused_login(trouble: &str) -> bool {
    ["SASL authentication", "Unsupported SASL mechanism", "in state AUTH_REQ"]
        .iter()
        .any(|words| trouble.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_kerberos_only_a_failed_login_clears_the_kdc_of_silence() {
        let causes = |trouble| [false, true].map(|uses_kerberos| cause_of(trouble, uses_kerberos));
        assert_eq!(causes("Connection refused"), [UNREACHABLE, SILENT_KDC]);
        assert_eq!(causes("Disconnected"), [HANGS_UP, SILENT_KDC]);
        assert_eq!(causes("SASL authentication error"), [LOGIN_FAILED; 2]);
    }
}
