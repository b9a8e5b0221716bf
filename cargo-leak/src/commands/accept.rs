//! `cargo leak accept`.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use anyhow::Result;
use similar::TextDiff;

use crate::baseline::{self, Baseline};
use crate::report::text::{self, Style};
use crate::run::{self, Judge, Libtest};
use crate::session::{Selection, Session};
use crate::{Status, checks, console};

/// Record today's findings in leak-baseline.toml, so that only new ones fail
#[derive(clap::Args)]
#[command(after_help = "\
It runs the selected checks, adds their findings, and removes those that are fixed. Entries of
other checks stay. An `error` or `inconclusive` verdict cannot be accepted.

Examples:
  cargo leak accept --workspace
  cargo leak accept --dry-run base64

Exit status: 0 every selected check now passes, 101 one still fails, 2 it could not run.")]
pub struct Args {
    /// Show the change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Run this many checks at once [default: one for each core]
    #[arg(long, value_name = "N")]
    test_threads: Option<NonZeroUsize>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: Args) -> Result<Status> {
    let session = Session::open(args.selection)?;
    let root = &session.project.root;
    let baseline = Baseline::read(root)?;
    let plan = checks::plan(&session)?;
    let orphans = baseline.orphans(&plan);
    if orphans.is_empty() {
        super::test::ensure_declared(&session, &plan)?;
    }
    let features: HashMap<_, _> =
        plan.tests.iter().map(|t| (t.name.clone(), t.features.clone())).collect();

    console::status("Checking", "the selected checks, to accept their findings");
    let judge =
        Judge { session: session.clone(), baseline, deny_skipped: false, store_witnesses: true };
    let logfile = Some(if cfg!(windows) { "NUL" } else { "/dev/null" }.into());
    let silent = Libtest { test_threads: args.test_threads, logfile, ..Libtest::default() };
    let mut report = run::all(judge, plan.tests, &silent)?;

    // Another `accept` may have written meanwhile, for other checks.
    let lock = crate::files::open(&session.project.output.join("baseline.lock"))?;
    lock.lock()?;
    let mut baseline = Baseline::read(root)?;
    let before = baseline.toml();
    orphans
        .iter()
        .filter(|name| session.filter.matches(name, false))
        .for_each(|name| baseline.remove(name));
    for check in &mut report.checks {
        baseline.accept(check, &features[&check.name]);
        (check.accepted, check.baseline_diff) = (false, None);
        check.ok = run::passes(check, false);
        baseline.judge(check);
    }
    let after = baseline.toml();
    if before == after {
        console::status("Unchanged", baseline::FILE_NAME);
    } else {
        if !args.dry_run {
            baseline.write()?;
        }
        let diff =
            TextDiff::from_lines(&before, &after).unified_diff().context_radius(2).to_string();
        console::print(text::inert(&diff) + "\n")?;
        console::status(if args.dry_run { "Would write" } else { "Wrote" }, baseline::FILE_NAME);
    }
    for check in report.checks.iter().filter(|check| !check.ok) {
        let name = text::inert_line(&check.name);
        console::remark(format_args!(
            "\n---- {name} cannot be accepted ----\n{}",
            text::check(check, Style::Coloured)
        ));
    }
    Ok(report.status())
}
