//! `outrigger check`.

use std::io::Write;

use anyhow::ensure;

use super::output::say;
use crate::app::App;
use crate::config::{self, Settings};
use crate::kafka::{self, Connector, Consumer};
use crate::sidecar::{
    Finding, Verdict, examine_cluster, examine_registry, examine_sockets, examine_spill, examine_transactions,
};
use crate::tame;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Also try the brokers, the topics, the group, the schema registry and the app
    #[arg(long)]
    pub connect: bool,
}

pub(super) async fn run(settings: &Settings, arguments: &Arguments) -> anyhow::Result<()> {
    say(config::to_yaml(settings)?)?;
    if !arguments.connect {
        return Ok(());
    }
    let mut findings = match cluster(settings) {
        Ok(findings) => {
            [Finding { subject: "brokers".into(), verdict: Verdict::Sound }].into_iter().chain(findings).collect()
        }
        failure => vec![Finding::of("brokers", failure)],
    };
    let app = App::new(settings, None)?;
    for endpoint in 0..app.targets.len() {
        findings.push(Finding::of(format!("app {}", app.name(endpoint)), app.check_port(endpoint).await));
    }
    if settings.app.ready_url.is_some() {
        findings.push(Finding::of("app.ready_url", app.check_ready().await));
    }
    findings.extend(examine_registry(settings).await);
    findings.push(examine_spill(settings));
    findings.extend(examine_sockets(settings));
    findings.iter().for_each(show);
    let failed = findings.iter().filter(|finding| matches!(finding.verdict, Verdict::Failed(_))).count();
    ensure!(failed == 0, "{failed} of the checks failed");
    Ok(())
}

fn cluster(settings: &Settings) -> Result<Vec<Finding>, kafka::Error> {
    let connector = Connector::new(settings);
    let consumer = Consumer::plain_reader(&connector)?;
    let findings = examine_cluster(settings, &connector, &consumer.client)?;
    Ok(findings.into_iter().chain(examine_transactions(settings, connector)).collect())
}

/// The lines go to standard error, so that the output stays a settings file.
fn show(Finding { subject, verdict }: &Finding) {
    let line = match verdict {
        Verdict::Sound => format!("ok      {subject}"),
        Verdict::Doubtful(doubt) => format!("warning {subject}: {doubt}"),
        Verdict::Failed(failure) => format!("FAILED  {subject}: {failure}"),
    };
    let _unheard = writeln!(std::io::stderr(), "{}", tame(&line));
}
