//! The command line. A new subcommand is a module, a variant and its arm.

mod accept;
mod doctor;
#[cfg(engine)]
mod fuzz;
mod init;
#[cfg(engine)]
mod measure;
mod merge;
#[cfg(engine)]
mod minimize;
mod one;
mod replay;
mod rtl;
mod test;
#[cfg(engine)]
pub mod trace;

use std::env;

use anyhow::Result;
use clap::builder::styling::{AnsiColor, Styles};
use clap::{CommandFactory, Parser};

use crate::{Status, config, console, worker};

const STYLES: Styles = Styles::styled()
    .header(AnsiColor::Green.on_default().bold())
    .usage(AnsiColor::Green.on_default().bold())
    .literal(AnsiColor::Cyan.on_default().bold())
    .placeholder(AnsiColor::Cyan.on_default());

/// Checks compiled code, CPUs and RTL for side-channel leaks, as ordinary tests.
#[derive(Parser)]
#[command(name = "cargo-leak", bin_name = "cargo leak", version, styles = STYLES, max_term_width = 110)]
#[command(
    args_override_self = true,
    after_help = "\
Examples:
  cargo leak init      Add leak-test and a passing example to this package
  cargo leak test      Run every check
  cargo leak accept    Record today's findings, so that only new ones fail

Exit status: 0 nothing failed, 101 a check failed, 2 it could not run."
)]
struct Cli {
    /// When to use colour
    #[arg(
        long,
        global = true,
        value_name = "WHEN",
        default_value = "auto",
        help_heading = "Options"
    )]
    #[arg(env = "CARGO_TERM_COLOR", hide_env = true)]
    color: clap::ColorChoice,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Test(Box<test::Args>),
    Init(init::Args),
    Doctor(doctor::Args),
    Replay(Box<replay::Args>),
    #[cfg(engine)]
    Measure(Box<measure::Args>),
    Accept(Box<accept::Args>),
    Merge(merge::Args),
    Rtl(Box<rtl::Args>),
    #[cfg(engine)]
    Fuzz(Box<fuzz::Args>),
    #[cfg(engine)]
    Minimize(minimize::Args),
    #[cfg(engine)]
    Trace(trace::Args),
    /// Print the JSON Schema of leak.toml, for editors
    Schema,
    /// Print a script that completes `cargo-leak` in a shell
    Completions {
        shell: clap_complete::Shell,
    },
    #[command(name = "__one", hide = true)]
    One(one::Args),
    #[command(name = "__declared", hide = true)]
    Declared(Box<test::Declared>),
    #[command(name = "__worker", hide = true)]
    Worker {
        parent: u32,
    },
}

pub fn run() -> Result<Status> {
    let mut arguments = Vec::from_iter(env::args_os());
    // Cargo passes the subcommand's own name first.
    if arguments.get(1).is_some_and(|first| first == "leak") {
        arguments.remove(1);
    }
    // libtest's flags mean the same before and after `--`.
    if let Some(dashes) = arguments.iter().position(|argument| argument == "--")
        && arguments[..dashes].iter().any(|argument| argument == "test" || argument == "accept")
    {
        arguments.remove(dashes);
    }
    let cli = Cli::parse_from(arguments);
    console::set_color(cli.color);
    match cli.command {
        Command::Test(args) => test::run(*args),
        Command::Init(args) => init::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Replay(args) => replay::run(*args),
        #[cfg(engine)]
        Command::Measure(args) => measure::run(*args),
        Command::Accept(args) => accept::run(*args),
        Command::Merge(args) => merge::run(args),
        Command::Rtl(args) => rtl::run(*args),
        #[cfg(engine)]
        Command::Trace(args) => trace::run(args),
        #[cfg(engine)]
        Command::Fuzz(args) => fuzz::run(*args),
        #[cfg(engine)]
        Command::Minimize(args) => minimize::run(args),
        Command::Schema => console::print(config::SCHEMA).map(|()| Status::Passed),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            // The generators would offer hidden subcommands too.
            let all = Cli::command();
            let shown = all.get_subcommands().filter(|command| !command.is_hide_set());
            let mut command =
                clap::Command::new("cargo-leak").args(all.get_arguments()).subcommands(shown);
            clap_complete::generate(shell, &mut command, "cargo-leak", &mut script);
            console::print(String::from_utf8(script)?).map(|()| Status::Passed)
        }
        Command::One(args) => one::run(args),
        Command::Declared(args) => test::declared(*args),
        Command::Worker { parent } => worker::serve(parent).map(|()| Status::Passed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
