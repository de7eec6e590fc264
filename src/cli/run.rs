//! `outrigger run`.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use crate::admin;
use crate::config::Settings;
use crate::sidecar::{Member, stop_signal};

pub(super) async fn run(settings: Settings) -> anyhow::Result<()> {
    let (settings, stop) = (Arc::new(settings), stop_signal()?);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let (member, handle) = Member::new(settings.clone())?;
    let publisher = member.publisher();
    if let Some(listen) = &settings.publish.listen {
        publisher.clone().serve(listen).await?;
    }
    admin::serve(&settings.admin, handle).await?;
    let (signalled, stopping) = tokio::sync::oneshot::channel();
    let stop = async move {
        stop.await;
        let _ended = signalled.send(Instant::now());
    };
    member.run(stop).await?;
    if timeout_at(stopping.await? + settings.drain_timeout(), publisher.finish()).await.is_err() {
        tracing::warn!("stopping with requests to publish still open");
    }
    // Lets the answers to `/drained` and to those requests go out.
    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    Ok(())
}
