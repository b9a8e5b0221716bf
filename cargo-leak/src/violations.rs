//! A violation by the real CPU, stored as a folder: its program, its inputs and its report.

use std::fs;
use std::path::{Path, PathBuf};

use annotate_snippets::Level;
use anyhow::{Result, anyhow};
use leak_check::Location;
use leak_cpu::{Report, Trouble, Violation};

use crate::project::Project;
use crate::report::Sources;
use crate::report::text::{self, Style};
use crate::{Status, console, files, witness};

pub const PROGRAM: &str = "program.asm";
const INPUTS: &str = "inputs.bin";
const REPORT: &str = "report.json";

/// Where the `[[cpu]]` entry of this name keeps its last violation.
pub fn folder_of(project: &Project, name: &str) -> PathBuf {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let folder = project.output.join("cpu");
    match witness::path(project, name).file_stem() {
        Some(safe) if !name.chars().all(is_plain) || !(1..100).contains(&name.len()) => {
            folder.join(safe)
        }
        _ => folder.join(name),
    }
}

/// The folder of the violation that a path names: the folder itself, or one of its files.
pub fn find(path: &Path) -> Option<&Path> {
    let is_ours = [PROGRAM, INPUTS, REPORT].iter().any(|name| path.ends_with(name));
    let folder = if is_ours { path.parent()? } else { path };
    folder.join(REPORT).is_file().then_some(folder)
}

/// Stores a program that has no violation, in place of what the folder held.
pub fn store_program(folder: &Path, text: &str) -> Result<()> {
    // The report goes first and comes last, so that it never stands beside another violation's files.
    let _ = fs::remove_file(folder.join(REPORT));
    let _ = fs::remove_file(folder.join(INPUTS));
    files::replace(&folder.join(PROGRAM), text.as_bytes())
}

pub fn store(folder: &Path, violation: &Violation) -> Result<()> {
    store_program(folder, &violation.program)?;
    files::replace(&folder.join(INPUTS), &violation.inputs)?;
    files::replace(&folder.join(REPORT), &serde_json::to_vec_pretty(&violation.report)?)
}

pub fn read(folder: &Path) -> Result<Violation> {
    let inputs = folder.join(INPUTS);
    let unreadable = |error| anyhow!("cannot read `{}`: {error}", inputs.display());
    let length = fs::metadata(&inputs).map_err(unreadable)?.len();
    anyhow::ensure!(
        length <= files::TEXT_LIMIT,
        "`{}` is over the limit of 16 MiB",
        inputs.display()
    );
    Ok(Violation {
        report: files::read_json(&folder.join(REPORT), "version", Report::VERSION)?,
        program: files::read_text(&folder.join(PROGRAM), files::TEXT_LIMIT)?,
        inputs: fs::read(&inputs).map_err(unreadable)?,
    })
}

/// A file, shown relative to `root` if it is below it.
pub fn location(path: &Path, root: &Path) -> Location {
    let file = path.strip_prefix(root).unwrap_or(path).display().to_string();
    Location { file, line: 0, column: 0, path: Some(path.into()) }
}

/// A program's file, as the commands show it.
fn shown(file: &Path) -> Location {
    location(file, &std::env::current_dir().unwrap_or_default())
}

/// Prints a violation that is stored in `folder`.
pub fn print(folder: &Path, violation: &Violation) -> Result<()> {
    let file = shown(&folder.join(PROGRAM));
    let finding = Sources::new(Path::new("")).finding(violation.finding(&file.file, &file));
    console::print(text::finding(&finding, Level::ERROR, Style::Coloured) + "\n")
}

/// An error about the program in `file`.
pub fn error(trouble: &Trouble, file: &Path) -> anyhow::Error {
    let reason = trouble.outcome("the program").reason.unwrap_or_default();
    match trouble.line() {
        Some(line) => {
            console::diagnostic(&reason, &Location { line: line as u32, ..shown(file) }, None)
        }
        None => anyhow!(reason),
    }
}

/// Measures a stored violation again.
pub fn replay(folder: &Path) -> Result<Status> {
    match read(folder)?.replay().map_err(|trouble| error(&trouble, &folder.join(PROGRAM)))? {
        Some(violation) => print(folder, &violation).map(|()| Status::Failed),
        None => console::print("on this CPU, its two inputs leave the same lines cached\n")
            .map(|()| Status::Passed),
    }
}
