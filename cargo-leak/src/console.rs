//! The terminal: colour, errors and status lines.

use std::fmt::{self, Display};
use std::io::Write;
use std::path::Path;

use anstream::ColorChoice;
use anyhow::{Context, Result};
use clap::builder::styling::AnsiColor;
use leak_check::Location;

use crate::report::{Sources, text};

pub fn set_color(choice: clap::ColorChoice) {
    match choice {
        clap::ColorChoice::Auto => ColorChoice::Auto,
        clap::ColorChoice::Always => ColorChoice::Always,
        clap::ColorChoice::Never => ColorChoice::Never,
    }
    .write_global();
}

/// The flag that passes an explicit `--color` on.
pub fn cargo_color() -> Option<&'static str> {
    match ColorChoice::global() {
        ColorChoice::Auto => None,
        ColorChoice::Never => Some("--color=never"),
        _ => Some("--color=always"),
    }
}

/// Writes a command's result. Unlike `print!`, it does not panic if nobody reads it.
pub fn print(text: impl Display) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
    write!(stdout, "{text}")
        .and_then(|()| stdout.flush())
        .context("cannot write to standard output")
}

/// Writes to standard error, which has nowhere to report its own failure.
pub fn remark(text: impl Display) {
    let _ = anstream::stderr().write_all(text.to_string().as_bytes());
}

/// A line like Cargo's `   Compiling ...`.
pub fn status(verb: &str, what: impl Display) {
    let style = AnsiColor::Green.on_default().bold();
    remark(format_args!("{style}{verb:>12}{style:#} {what}\n"));
}

pub fn warning(message: impl Display) {
    let style = AnsiColor::Yellow.on_default().bold();
    remark(format_args!("{style}warning{style:#}: {}\n", text::inert(&message.to_string())));
}

pub fn error(error: &anyhow::Error) {
    let style = AnsiColor::Red.on_default().bold();
    match error.downcast_ref::<Diagnostic>() {
        Some(Diagnostic { rendered, .. }) => remark(rendered),
        None => {
            remark(format_args!("{style}error{style:#}: {}\n", text::inert(&format!("{error:#}"))))
        }
    }
}

/// An error that shows a line of one of the user's files.
pub fn diagnostic(message: &str, location: &Location, help: Option<&str>) -> anyhow::Error {
    let site = Sources::new(Path::new("")).site(Some(location), Some(0));
    let rendered = text::mistake(message, &site, help);
    Diagnostic { brief: format!("{location}: {message}"), rendered }.into()
}

#[derive(Debug)]
struct Diagnostic {
    brief: String,
    rendered: String,
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.brief)
    }
}

impl std::error::Error for Diagnostic {}
