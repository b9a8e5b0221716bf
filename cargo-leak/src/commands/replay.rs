//! `cargo leak replay`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use leak_check::Verdict;

use crate::cargo::{Cargo, Flags};
use crate::filter::Filter;
use crate::project::Project;
use crate::report::Sources;
use crate::report::text::{self, Style};
use crate::session::{Selection, Session};
use crate::witness::{self, Stored};
use crate::{Status, checks, console};

/// Rerun a violated check's witnesses, and show where the two runs part
#[derive(clap::Args)]
#[command(after_help = "\
Each run stores the witnesses of its violated checks in target/leak/witnesses. Replay rebuilds
the check with the flags of that run, so it also shows whether a fix works.

Examples:
  cargo leak replay demo::tests::compare::constant-time
  cargo leak replay compare --finding 2

Exit status: 0 no witness leaks any more, 101 one still does, 2 it could not run.")]
pub struct Args {
    /// A check's name, a part of it, a file of witnesses, or a CPU violation's folder [default: the only one stored]
    #[arg(value_name = "CHECK|FILE")]
    check: Option<String>,
    /// Only this finding, from 1
    #[arg(long, value_name = "N")]
    finding: Option<usize>,
    /// The Cargo.toml, or a leak.toml that stands alone
    #[arg(short, long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
    /// Cargo's target folder
    #[arg(long, value_name = "DIR")]
    target_dir: Option<PathBuf>,
    /// Override a value of Cargo's configuration
    #[arg(long, value_name = "KEY=VALUE|PATH")]
    config: Vec<String>,
}

pub fn run(args: Args) -> Result<Status> {
    let Args { check, finding, manifest_path, target_dir, config } = args;
    #[cfg(engine)]
    if let Some(folder) = check.as_deref().map(Path::new).and_then(crate::violations::find) {
        return crate::violations::replay(folder);
    }
    let place = Flags { manifest_path, target_dir, config, ..Flags::default() };
    let stored = match check.as_deref().map(Path::new).filter(|path| path.is_file()) {
        Some(path) => witness::read(path)?,
        None => find(&Project::find(&Cargo::new(place.clone()))?, &check.unwrap_or_default())?,
    };
    let Stored { check: name, cargo, overrides, findings, .. } = stored;
    let total = findings.len();
    if let Some(number) = finding.filter(|number| !(1..=total).contains(number)) {
        bail!(
            "there is no finding {number}: `{name}` has {}",
            text::count(total, "witnessed finding")
        );
    }
    let Flags { manifest_path, target_dir, config, .. } = place;
    let session = Session::open(Selection {
        filter: Filter {
            filters: vec![name.clone()],
            exact: true,
            include_ignored: true,
            ..Filter::default()
        },
        overrides,
        cargo: Flags { manifest_path, target_dir, config, ..cargo },
    })?;
    let test = checks::plan(&session)?.tests.into_iter().find(|test| test.name == name);
    let test = test.with_context(|| format!("the project no longer has the check `{name}`"))?;
    test.job.prepare();

    let (mut sources, mut verdicts) = (Sources::new(&session.project.root), Vec::new());
    for (number, stored) in
        (1..).zip(&findings).filter(|(n, _)| finding.is_none_or(|only| only == *n))
    {
        console::print(format_args!(
            "---- {number} of {total}: {} ----\n",
            text::inert(&stored.site)
        ))?;
        let check = sources.check(&test, test.job.replay(&stored.witness).into(), 0.0);
        verdicts.push(check.verdict);
        match check.verdict {
            Verdict::Holds => {
                console::print("its runs no longer differ; `cargo leak test` tries all others\n\n")
            }
            _ => console::print(text::check(&check, Style::Coloured) + "\n"),
        }?;
    }
    Ok(match verdicts {
        _ if verdicts.contains(&Verdict::Violated) => Status::Failed,
        _ if verdicts.iter().all(|verdict| *verdict == Verdict::Holds) => Status::Passed,
        _ => Status::CouldNotRun,
    })
}

/// The witnesses of the check with this name, or of the only one whose name contains it.
fn find(project: &Project, name: &str) -> Result<Stored> {
    let exact = witness::path(project, name);
    if exact.exists() {
        return witness::read(&exact);
    }
    let paths =
        fs::read_dir(witness::folder(project)).into_iter().flatten().flatten().map(|e| e.path());
    let stored = paths.filter_map(|path| witness::read(&path).ok());
    let mut matching = Vec::from_iter(stored.filter(|stored| stored.check.contains(name)));
    matching.sort_by(|a, b| a.check.cmp(&b.check));
    match matching.len() {
        0 => bail!(
            "no stored witness matches `{name}`; `cargo leak test` stores one for each violation"
        ),
        1 => Ok(matching.remove(0)),
        _ => {
            let names = matching.iter().map(|stored| format!("\n    {}", stored.check));
            bail!("several checks have witnesses; name one:{}", String::from_iter(names))
        }
    }
}
