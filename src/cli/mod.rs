//! The commands, one file each.

mod check;
mod dead_letters;
mod demo;
mod message;
mod output;
mod peek;
mod produce;
mod replay;
mod run;
mod seek;
mod status;
mod table;
mod times;

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser, Subcommand};

use crate::admin::{Order, send_order};
use crate::config::{self, LogLevel, Needs, Problems, Settings};
use crate::kafka::{self, Uses};
use crate::payload::MessageId;
use crate::telemetry::{self, Stderr};
use crate::transcoder::SchemaFiles;
use output::{OutputClosed, say};

/// A Kafka consumer sidecar: whole messages to your app over HTTP, in order, with nothing lost.
#[derive(Parser)]
#[command(name = "outrigger", version)]
struct Arguments {
    /// The settings file. OUTRIGGER__SECTION__KEY variables go over it, and suffice alone.
    #[arg(short, long, global = true, env = "OUTRIGGER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the sidecar
    Run,
    /// Run the whole pipeline on an embedded broker, and check the result
    Demo(demo::Arguments),
    /// Validate the settings and print them, secrets masked
    Check(check::Arguments),
    /// Send files or standard input, compressed and split
    Produce(produce::Arguments),
    /// Show each partition's lag, and the record that holds its commit
    Status(status::Arguments),
    /// Stop a running sidecar's deliveries; it stays in its group
    Pause,
    /// End a pause, an outage or a drain
    Resume,
    /// Finish open requests, commit and leave the group; the process stays alive
    Drain,
    /// Give up a pending message, to the dead-letter topic where there is one
    Skip {
        /// TOPIC/PARTITION/OFFSET, or those three apart. Any chunk's offset will do; `status` shows what holds the commit
        #[arg(required = true, num_args = 1..=3, value_name = "ID")]
        id: Vec<String>,
        /// Write no dead letter, for a message that the dead-letter topic will not take
        #[arg(long)]
        discard: bool,
    },
    /// List, show, replay or retire this group's dead letters
    DeadLetters(dead_letters::Arguments),
    /// Show messages as the app would get them, outside the group
    Peek(peek::Arguments),
    /// Move a drained group back or forward
    Seek(seek::Arguments),
    /// Deliver a stretch of a topic again, outside the group
    Replay(replay::Arguments),
    /// Print a script that completes commands and options in a shell
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
}

impl Command {
    fn needs(&self) -> Needs {
        match self {
            Self::Run | Self::Check(_) => Needs::Everything,
            Self::Replay(_)
            | Self::DeadLetters(dead_letters::Arguments { command: dead_letters::Command::Replay(_), .. }) => {
                Needs::App
            }
            Self::Peek(arguments) if !arguments.names_topic() => Needs::Topics,
            Self::Seek(arguments) if arguments.topic.is_none() => Needs::Topics,
            Self::DeadLetters(_) | Self::Peek(_) | Self::Seek(_) => Needs::Group,
            Self::Status(arguments) if arguments.group => Needs::Topics,
            Self::Produce(_) => Needs::Brokers,
            Self::Demo(_)
            | Self::Status(_)
            | Self::Pause
            | Self::Resume
            | Self::Drain
            | Self::Skip { .. }
            | Self::Completions { .. } => Needs::Nothing,
        }
    }

    fn uses(&self, settings: &Settings) -> Uses {
        let is_sidecar = self.needs() == Needs::Everything;
        let sidecar_writes = settings.dead_letter.topic.is_some() || settings.publish.listen.is_some();
        let replies = self.needs() >= Needs::App && !settings.reply_topics().is_empty();
        Uses {
            consumer: self.needs() >= Needs::Group,
            producer: matches!(self, Self::Produce(_) | Self::DeadLetters(_))
                || is_sidecar && sidecar_writes
                || replies,
        }
    }

    async fn run(self, settings: Settings) -> anyhow::Result<()> {
        let (order, done) = match self {
            Self::Run => return run::run(settings).await,
            Self::Demo(arguments) => return demo::run(settings, arguments).await,
            Self::Check(arguments) => return check::run(&settings, &arguments).await,
            Self::Produce(arguments) => return produce::run(settings, arguments).await,
            Self::Status(arguments) => return status::run(&settings, &arguments).await,
            Self::DeadLetters(command) => return dead_letters::run(&settings, command).await,
            Self::Replay(arguments) => return replay::run(&settings, arguments).await,
            Self::Peek(arguments) => return peek::run(&settings, arguments).await,
            Self::Seek(arguments) => return seek::run(&settings, &arguments),
            Self::Completions { shell } => return print_completions(shell),
            Self::Pause => (Order::Pause, "paused"),
            Self::Resume => (Order::Resume, "resumed"),
            Self::Drain => (Order::Drain, "drained"),
            Self::Skip { id, discard } => {
                let MessageId { topic_partition, offset } = id.join("/").parse().map_err(anyhow::Error::msg)?;
                let (topic, partition) = (topic_partition.topic.to_string(), topic_partition.partition);
                (Order::Skip { topic, partition, offset, discard }, "skipped")
            }
        };
        send_order(&settings.admin, &order).await?;
        say(done)
    }
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The library panics if it cannot write, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "outrigger", &mut script);
    say(String::from_utf8(script)?.trim_end())
}

/// The exit code: 2 for bad settings, 1 for any other failure.
pub fn main() -> u8 {
    let code = match execute(Arguments::parse()) {
        Ok(()) => 0,
        // Whoever read our output has had enough of it, as `head` does.
        Err(error) if error.is::<OutputClosed>() => 0,
        Err(error) => {
            let _unheard = Stderr.write_all(format!("outrigger: {error:#}\n").as_bytes());
            if error.is::<Problems>() { 2 } else { 1 }
        }
    };
    let _unheard = Stderr.flush();
    code
}

/// The settings, if they are sound. What is only doubtful about them is logged.
fn load_settings(file: Option<&Path>, command: &Command) -> Result<Settings, Problems> {
    let (settings, mut problems) = config::load(file, command.needs());
    if let Some(keytab) = settings.kafka.sasl.keytab_file.as_ref().filter(|_| problems.0.is_empty()) {
        kafka::use_keytab(keytab);
    }
    let level = match (settings.log.level, command) {
        // The built-in app fails on purpose, and the summary says so.
        (LogLevel::Info, Command::Demo(arguments)) if arguments.app_url.is_none() => LogLevel::Error,
        (LogLevel::Info, command) if !matches!(command, Command::Run) => LogLevel::Warn,
        (level, _) => level,
    };
    telemetry::init_log(&config::Log { level, ..settings.log });
    kafka::check_settings(&settings, command.uses(&settings), &mut problems);
    // Loaded here only to name a bad file among the other problems. A plain `check` opens no file, so that it works
    // away from the pod.
    if command.needs() >= Needs::Brokers
        && !matches!(command, Command::Check(arguments) if !arguments.connect)
        && let Err(error) = SchemaFiles::load(&settings)
    {
        problems.add(error.to_string(), error.chain().skip(1).map(ToString::to_string).collect::<Vec<_>>().join(": "));
    }
    let mut warnings = config::misspelt_variables();
    if command.needs() == Needs::Everything && problems.0.is_empty() {
        warnings.extend(config::unreachable_routes(&settings));
    }
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if problems.0.is_empty() {
        return Ok(settings);
    }
    let unread = ["outrigger.yaml", "outrigger.yml"].into_iter().find(|name| Path::new(name).exists());
    if let Some(name) = unread.filter(|_| file.is_none()) {
        problems.add(format!("./{name}"), format!("was not read; give it with `-c {name}`"));
    }
    Err(problems)
}

fn execute(Arguments { config, command }: Arguments) -> anyhow::Result<()> {
    let settings = match command {
        // A shell runs this at each start, wherever OUTRIGGER_CONFIG points.
        Command::Completions { .. } => Settings::default(),
        _ => load_settings(config.as_deref(), &command)?,
    };
    // Each request in flight takes a file descriptor.
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let _as_it_was = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    );
    let mut builder = match settings.workers.threads {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(settings.workers.threads).enable_all().build()?;
    if matches!(command.needs(), Needs::App) || matches!(command, Command::Run | Command::Produce(_)) {
        telemetry::start_spans();
    }
    let result = runtime.block_on(command.run(settings));
    telemetry::flush_spans();
    // A thread may be waiting for a broker that is gone.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_and_argument_has_a_description() {
        let mut commands = vec![super::Arguments::command()];
        while let Some(command) = commands.pop() {
            assert!(command.get_about().is_some(), "{command}");
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{command} {}", argument.get_id());
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
