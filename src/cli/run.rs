//! `outrigger run`.

use std::sync::Arc;

use tokio::time::Instant;

use crate::admin;
use crate::config::Settings;
use crate::sidecar::{Member, stop_signal};

pub(super) async fn run(settings: Settings) -> anyhow::Result<()> {
    let (settings, stop) = (Arc::new(settings), stop_signal()?);
    crate::telemetry::start_log_writer()?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let (member, handle) = Member::new(settings.clone())?;
    let publishing = settings.publish.listen.as_ref().map(|listen| member.publisher().serve(listen)).transpose()?;
    let admin = admin::serve(&settings.admin, handle, member.snapshot())?;
    let (signalled, stopping) = tokio::sync::oneshot::channel();
    let stop = async move {
        stop.await;
        let _ended = signalled.send(Instant::now());
    };
    member.run(stop).await?;
    if let Some(publishing) = publishing
        && !publishing.finish(stopping.await? + settings.drain_timeout()).await
    {
        tracing::warn!("stopping with requests to publish still open");
    }
    admin.finish().await;
    Ok(())
}
