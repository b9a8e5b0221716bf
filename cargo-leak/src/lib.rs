//! The `cargo leak` command: discover, build, plan, run, report. No analysis lives here.
//!
//! This library exists for the end-to-end tests, and has no stable interface.

// Without the engine, what serves only code checks is unused.
#![cfg_attr(not(engine), allow(dead_code))]

mod baseline;
mod cargo;
mod checks;
mod commands;
mod config;
mod console;
mod files;
mod filter;
mod lifeline;
mod origin;
mod progress;
mod project;
mod record;
mod report;
mod run;
mod session;
#[cfg(engine)]
mod violations;
mod witness;
mod worker;

use std::process::ExitCode;

/// How a command ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Passed = 0,
    /// Usage, configuration or a build kept it from running.
    CouldNotRun = 2,
    /// Only for `leak-test`: this machine cannot run the check.
    Skipped = 3,
    Failed = 101,
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    #[cfg(engine)]
    if let Some(mut compiler) = cargo::link_map::compiler() {
        let error = anyhow::Error::from(std::os::unix::process::CommandExt::exec(&mut compiler));
        console::error(
            &error.context(format!("cannot run `{}`", compiler.get_program().display())),
        );
        return ExitCode::FAILURE;
    }
    let status = commands::run().unwrap_or_else(|error| {
        console::error(&error);
        Status::CouldNotRun
    });
    ExitCode::from(status as u8)
}
