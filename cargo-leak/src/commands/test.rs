//! `cargo leak test`.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::baseline::Baseline;
use crate::cargo::Cargo;
use crate::checks::{self, Plan};
use crate::report::{Outputs, Report};
use crate::run::{self, Judge, Libtest};
use crate::session::{Selection, Session};
use crate::{Status, console, lifeline, record};

/// Run the checks: annotated functions, and what leak.toml declares
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cargo leak test                           Every check of this package
  cargo leak test -p aead open              Those of `aead` whose names contain `open`
  cargo leak test --opt-level 3,z           Each function at two opt-levels
  cargo leak test --workspace --html leak.html --junit junit.xml

Exit status: 0 no check failed; 101 one failed; 2 it could not run, the project declares no
check, or this machine can run none of those selected.")]
pub struct Args {
    /// Fail a check that this machine cannot run
    #[arg(long)]
    deny_skipped: bool,
    /// Build the checks, and run none
    #[arg(long)]
    no_run: bool,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    libtest: Libtest,
    #[command(flatten)]
    selection: Selection,
}

/// What `leak_test::main!()` runs: the checks in `leak.toml`, under libtest's flags.
#[derive(clap::Args)]
#[group(skip)]
pub struct Declared {
    #[arg(long)]
    protocol: u32,
    #[command(flatten)]
    args: Args,
}

pub fn run(args: Args) -> Result<Status> {
    let Some(report) = execute(args, checks::plan)? else { return Ok(Status::Passed) };
    if report.checks.is_empty() && report.shard.as_ref().is_none_or(|shard| shard.total == 0) {
        console::warning("the filter selects no check; `cargo leak test --list` has their names");
    }
    Ok(report.status())
}

pub fn declared(Declared { protocol, args }: Declared) -> Result<Status> {
    record::check_version(protocol)?;
    lifeline::follow_parent()?;
    // As for any test that cannot run here, `cargo test` passes.
    let report = execute(args, checks::plan_declared)?;
    let failed = report.is_some_and(|report| report.checks.iter().any(|check| !check.ok));
    Ok(if failed { Status::Failed } else { Status::Passed })
}

/// Refuses a project that would pass by checking nothing.
pub fn ensure_declared(session: &Session, plan: &Plan) -> Result<()> {
    // With `--exact`, planners leave out what cannot match.
    ensure!(
        !plan.tests.is_empty() || !session.filter.may_match("\0"),
        "no check is declared in the selected packages, or in `leak.toml`\n\
         `cargo leak init` adds a first one. Others may need `--workspace` or `--features`."
    );
    Ok(())
}

fn execute(args: Args, planner: fn(&Arc<Session>) -> Result<Plan>) -> Result<Option<Report>> {
    let Args { deny_skipped, no_run, outputs, libtest, selection } = args;
    let cargo = Cargo { quiet: libtest.quiet, ..Cargo::new(selection.cargo) };
    let session = Session::new(cargo, selection.overrides, selection.filter)?;
    let session = Arc::new(Session { listing: libtest.list, ..session });
    let baseline = Baseline::read(&session.project.root)?;
    let mut plan = planner(&session)?;
    ensure_declared(&session, &plan)?;
    if no_run {
        return Ok(None);
    }
    plan.tests.extend(baseline.orphan_tests(&plan));
    let report = run::all(
        Judge { session, baseline, deny_skipped, store_witnesses: true },
        plan.tests,
        &libtest,
    )?;
    if libtest.list {
        return Ok(None);
    }
    outputs.write(&report)?;
    run::summary(&report, &libtest)?;
    Ok(Some(report))
}
