//! The pod's AWS credentials, from the variables in the order in which AWS's own libraries read them.
//!
//! The node's role is never asked for: a pod that lacks an identity should fail, and not borrow the node's rights.

use anyhow::Context as _;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider,
    EnvCredentialProvider, RequestSigner, StaticCredentialProvider,
};
use reqsign_core::Signer;

use super::host::{Host, Reach};
use crate::kafka::sign_in::login::{Login, variable};

const NONE_SET: &str = "no AWS credentials: none of AWS_ACCESS_KEY_ID (keys), AWS_WEB_IDENTITY_TOKEN_FILE (IRSA) and \
    AWS_CONTAINER_CREDENTIALS_FULL_URI (Pod Identity) is set; EKS sets the last two when it makes a pod whose service \
    account has a role";

/// `region` is where STS is asked.
pub(super) async fn find(login: &Login, region: &str) -> anyhow::Result<Credential> {
    // The name is part of the principal, which a broker does not let a connection change.
    let session_name = variable("AWS_ROLE_SESSION_NAME").unwrap_or("outrigger".into());
    let own = of_pod(login, region, &session_name).await?;
    let Some(role) = &login.kafka.sasl.role_arn else { return Ok(own) };

    let sts = Host::new(login, Reach::ByProxy);
    let mut keys = StaticCredentialProvider::new(&own.access_key_id, &own.secret_access_key);
    if let Some(token) = &own.session_token {
        keys = keys.with_session_token(token);
    }
    let signer = Signer::new(sts.context(), keys, RequestSigner::new("sts", region));
    let provider = AssumeRoleCredentialProvider::new(role.clone(), signer)
        .with_region(region.into())
        .with_regional_sts_endpoint()
        .with_role_session_name(session_name);
    sts.provide(provider).await.with_context(|| format!("assuming kafka.sasl.role_arn ({role})"))
}

async fn of_pod(login: &Login, region: &str, session_name: &str) -> anyhow::Result<Credential> {
    let is_set = |name| variable(name).is_some();
    if is_set("AWS_ACCESS_KEY_ID") {
        anyhow::ensure!(is_set("AWS_SECRET_ACCESS_KEY"), "AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not");
        return Host::new(login, Reach::Direct).provide(EnvCredentialProvider).await;
    }
    if is_set("AWS_WEB_IDENTITY_TOKEN_FILE") {
        let role = variable("AWS_ROLE_ARN").context("AWS_WEB_IDENTITY_TOKEN_FILE is set, but AWS_ROLE_ARN is not")?;
        let provider = AssumeRoleWithWebIdentityCredentialProvider::new()
            .with_region(region.into())
            .with_regional_sts_endpoint()
            .with_role_session_name(session_name.into());
        let credential = Host::new(login, Reach::ByProxy).provide(provider).await;
        return credential.with_context(|| format!("trading AWS_WEB_IDENTITY_TOKEN_FILE for the role {role} (IRSA)"));
    }
    anyhow::ensure!(is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI"), NONE_SET);
    let credential = Host::new(login, Reach::Direct).provide(ECSCredentialProvider::new()).await;
    credential.context("asking the agent for the pod's credentials (Pod Identity)")
}
