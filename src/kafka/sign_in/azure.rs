//! Azure: the pod's service account token is traded for one of Microsoft Entra's.

use std::path::Path;

use anyhow::Context;
use hyper::header::HeaderMap;

use super::endpoint;
use super::login::{Login, variable};
use super::token::Token;
use crate::config::Url;
use crate::kafka::secrets::in_form;
use crate::net::Target;

const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";

pub(super) async fn token(login: &Login) -> anyhow::Result<Token> {
    let (file, client, tenant) = (required(TOKEN_FILE)?, required("AZURE_CLIENT_ID")?, required("AZURE_TENANT_ID")?);
    let url = token_url(variable("AZURE_AUTHORITY_HOST").as_deref(), &tenant)?;
    // The kubelet replaces this file, so it is read each time.
    let assertion = login.secrets.read(Path::new(&file), TOKEN_FILE)?;
    let scope = login.kafka.sasl.scope.clone();
    let scope = scope.unwrap_or_else(|| format!("https://{}/.default", login.first_broker_host()));
    let fields = [
        ("client_id", &*client),
        ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
        ("client_assertion", assertion.expose()),
        ("scope", &scope),
    ];
    let exchange = async {
        let target = Target::remote(&url, login.ca_file.as_deref())?;
        endpoint::ask(&target, HeaderMap::new(), &fields).await?.token()
    };
    exchange.await.with_context(|| format!("asking Microsoft Entra ({url}) for the scope {scope}"))
}

fn required(name: &str) -> anyhow::Result<String> {
    variable(name).with_context(|| {
        format!(
            "{name} is not set; Azure's webhook sets it in a pod with the label azure.workload.identity/use: \"true\", \
             whose service account has the annotation azure.workload.identity/client-id"
        )
    })
}

/// Azure's own libraries take the authority with or without a scheme.
fn token_url(authority: Option<&str>, tenant: &str) -> anyhow::Result<Url> {
    let authority = authority.unwrap_or("login.microsoftonline.com").trim_end_matches('/');
    let scheme = if authority.contains("://") { "" } else { "https://" };
    let url = format!("{scheme}{authority}/{}/oauth2/v2.0/token", in_form(tenant));
    url.parse().map_err(|what| anyhow::anyhow!("AZURE_AUTHORITY_HOST: {what}"))
}

#[cfg(test)]
mod tests {
    use super::token_url;

    #[test]
    fn the_authority_may_lack_its_scheme_or_end_in_a_slash() {
        for authority in [None, Some("login.microsoftonline.com"), Some("https://login.microsoftonline.com/")] {
            let url = token_url(authority, "a-1").map(|url| url.0.to_string()).ok();
            assert_eq!(url.as_deref(), Some("https://login.microsoftonline.com/a-1/oauth2/v2.0/token"));
        }
    }
}
