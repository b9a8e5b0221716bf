//! `cargo leak rtl`: looks at IP blocks, outside of their tests.

mod audit;
mod faults;
mod surface;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use wildmatch::WildMatch;

use crate::cargo::{Cargo, Flags};
use crate::checks::rtl::{self, Declared};
use crate::report::text;
use crate::session::Session;
use crate::{Status, console};

/// List, audit and inject faults into the IP blocks that leak.toml names
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cargo leak rtl list                           The blocks, their tests and their gaps
  cargo leak rtl surface hmac --json            One block's registers
  cargo leak rtl audit                          The three audits, odd one out first
  cargo leak rtl campaign hmac --budget 50000   What flips in its flops do")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the blocks, and what no test covers; needs no simulator
    List(Blocks),
    /// Print the blocks' registers and fields; needs no simulator
    Surface(Blocks),
    Audit(audit::Args),
    Rank(faults::Rank),
    Campaign(faults::Campaign),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

/// The flags that every `rtl` command takes.
#[derive(clap::Args)]
struct Blocks {
    /// Only these blocks; `*` stands for any text [default: all]
    #[arg(value_name = "BLOCK")]
    names: Vec<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// The Cargo.toml, or a leak.toml that stands alone
    #[arg(short, long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
    /// Where builds go, in place of `target`
    #[arg(long, value_name = "DIR")]
    target_dir: Option<PathBuf>,
}

impl Blocks {
    fn find(&self) -> Result<Vec<Declared>> {
        let flags = Flags {
            manifest_path: self.manifest_path.clone(),
            target_dir: self.target_dir.clone(),
            workspace: true,
            ..Flags::default()
        };
        let mut blocks =
            rtl::blocks(&Session::new(Cargo::new(flags), Default::default(), Default::default())?)?;
        ensure!(
            !blocks.is_empty(),
            "`leak.toml` has no `[[rtl]]` entry; `cargo leak init --rtl` writes one"
        );
        let names = |pattern: &String, declared: &Declared| {
            [&declared.block.name, &declared.block.top]
                .iter()
                .any(|name| WildMatch::new(pattern).matches(name))
        };
        if let Some(unknown) = self
            .names
            .iter()
            .find(|pattern| !blocks.iter().any(|declared| names(pattern, declared)))
        {
            let nearest = leak_check::nearest(
                unknown,
                blocks.iter().map(|declared| declared.block.name.as_str()),
            );
            bail!("there is no block `{unknown}`; did you mean `{}`?", nearest.unwrap_or_default());
        }
        blocks.retain(|declared| {
            self.names.is_empty() || self.names.iter().any(|pattern| names(pattern, declared))
        });
        Ok(blocks)
    }

    fn find_one(&self) -> Result<Declared> {
        let mut blocks = self.find()?;
        let names = Vec::from_iter(blocks.iter().map(|declared| declared.block.name.as_str()));
        ensure!(blocks.len() == 1, "name one block: {}", names.join(", "));
        Ok(blocks.remove(0))
    }

    /// Prints a result in the format that was asked for.
    fn print(&self, json: impl FnOnce() -> Value, text: impl FnOnce() -> String) -> Result<()> {
        if self.json || self.format == Format::Json {
            let mut json = json();
            json["schema"] = 1.into();
            console::print(format_args!("{json:#}\n"))
        } else {
            console::print(text::inert(&text()) + "\n")
        }
    }
}

/// Rows in aligned columns, under a heading.
fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = Vec::from_iter([heading.map(str::to_owned)].into_iter().chain(rows));
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(80)
    });
    let line = |row: &[String; N]| {
        String::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")))
            .trim_end()
            .to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn run(args: Args) -> Result<Status> {
    match args.command {
        Command::List(blocks) => surface::list(&blocks),
        Command::Surface(blocks) => surface::surface(&blocks),
        Command::Audit(args) => audit::run(args),
        Command::Rank(args) => faults::rank(args),
        Command::Campaign(args) => faults::campaign(args),
    }
}

/// Reports the blocks that could not be read. The others' results stand.
fn conclude(errors: Vec<anyhow::Error>, otherwise: Status) -> Status {
    errors.iter().for_each(console::error);
    if errors.is_empty() { otherwise } else { Status::CouldNotRun }
}
