//! Amazon MSK: the token is a URL, signed with the pod's AWS credentials.

mod credentials;
mod host;

use std::time::Duration;

use anyhow::Context as _;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqsign_aws_v4::{Credential, EMPTY_STRING_SHA256, PayloadHash, RequestSigner};
use reqsign_core::SignRequest;
use reqsign_core::time::Timestamp;

use super::login::{Login, variable};
use super::token::Token;

const LIFETIME: Duration = Duration::from_secs(900);
const USER_AGENT: &str = concat!("outrigger%2F", env!("CARGO_PKG_VERSION"));

pub(super) async fn token(login: &Login) -> anyhow::Result<Token> {
    let pod_region = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
    let broker = login.first_broker_host();
    // The signature is for the cluster's region, which need not be the pod's.
    let region = login.kafka.sasl.region.as_deref().or(region_in(&broker)).or(pod_region.as_deref());
    let region = region.context("neither the broker's name nor AWS_REGION tells the region; set kafka.sasl.region")?;
    let credential = credentials::find(login, pod_region.as_deref().unwrap_or(region)).await?;
    sign(login, region, &credential).await.context("signing the token")
}

/// As in `b-1.orders.a1b2c3.c4.kafka.eu-west-1.amazonaws.com`.
fn region_in(broker: &str) -> Option<&str> {
    let (name, _) = broker.rsplit_once(".amazonaws.com")?;
    let (name, region) = name.rsplit_once('.')?;
    (name.ends_with(".kafka") || name.ends_with(".kafka-serverless")).then_some(region)
}

async fn sign(login: &Login, region: &str, credential: &Credential) -> anyhow::Result<Token> {
    let url = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
    let request = hyper::Request::get(url).extension(PayloadHash::new(EMPTY_STRING_SHA256)?).body(())?;
    let (mut request, ()) = request.into_parts();
    // The URL gives its time in whole seconds.
    let now = Timestamp::from_second(Timestamp::now().as_second())?;
    // The library refuses credentials that end before the URL does, as the agent's may. The token then ends with them.
    let lasting = Credential { expires_in: None, ..credential.clone() };
    let context = host::Host::new(login, host::Reach::Direct).context();
    let signer = RequestSigner::new("kafka-cluster", region).with_time(now);
    signer.sign_request(&context, &mut request, Some(&lasting), Some(LIFETIME)).await?;

    let value = BASE64_URL_SAFE_NO_PAD.encode(format!("{}&User-Agent={USER_AGENT}", request.uri));
    let expires = credential.expires_in.map_or(now + LIFETIME, |credential_ends| credential_ends.min(now + LIFETIME));
    // Only the log shows this.
    let principal = format!("the key {} in {region}", credential.access_key_id);
    Ok(Token { value: value.as_str().into(), principal, expires: expires.as_system_time() })
}

#[cfg(test)]
mod tests {
    use super::region_in;

    #[test]
    fn only_the_name_of_an_msk_broker_tells_a_region() {
        for (broker, region) in [
            ("b-1.orders.a1b2c3.c4.kafka.eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("boot-a1b2c3.c2.kafka-serverless.us-east-2.amazonaws.com", Some("us-east-2")),
            ("b-2.orders.a1b2c3.c2.kafka.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
            ("kafka-1234.elb.us-east-1.amazonaws.com", None),
            ("kafka.internal.example.com", None),
        ] {
            assert_eq!(region_in(broker), region, "{broker}");
        }
    }
}
