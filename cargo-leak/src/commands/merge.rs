//! `cargo leak merge`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::report::text::{self, Style};
use crate::report::{Outputs, Report};
use crate::{Status, console};

/// Join the reports of a partitioned run, or turn one report into other outputs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cargo leak test --partition hash:1/2 --report 1.json
  cargo leak test --partition hash:2/2 --report 2.json
  cargo leak merge 1.json 2.json --report all.json --html leak.html

Exit status: that of the whole run; 2 if a shard is missing, or is from another run.")]
pub struct Args {
    /// The reports, one for each shard
    #[arg(required = true, value_name = "REPORT")]
    reports: Vec<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(args: Args) -> Result<Status> {
    let report = match &args.reports[..] {
        [only] => match Report::read(only)? {
            whole @ Report { shard: None, .. } => whole,
            shard => merge(vec![(only, shard)])?,
        },
        paths => merge(paths.iter().map(|p| Ok((p, Report::read(p)?))).collect::<Result<_>>()?)?,
    };
    args.outputs.write(&report)?;
    let failed = Vec::from_iter(report.checks.iter().filter(|check| !check.ok));
    for check in &failed {
        let name = text::inert_line(&check.name);
        console::print(format_args!(
            "---- {name} ----\n{}\n",
            text::check(check, Style::Coloured)
        ))?;
    }
    console::print(format_args!(
        "{}; {} failed\n",
        text::count(report.checks.len(), "check"),
        failed.len()
    ))?;
    Ok(report.status())
}

fn merge(reports: Vec<(&PathBuf, Report)>) -> Result<Report> {
    let mut seen = BTreeMap::new();
    let mut first = None;
    for (path, report) in &reports {
        let path = path.display();
        let shard = report.shard.as_ref();
        let shard =
            shard.with_context(|| format!("`{path}` is a whole run, not a shard of one"))?;
        let (whole, part) = *first.get_or_insert((report, shard));
        let differences = [
            ("number of shards", shard.partition.count != part.partition.count),
            ("set of checks", shard.plan != part.plan),
            ("seed", report.seed != whole.seed),
            ("version of cargo-leak", report.version != whole.version),
        ];
        if let Some((what, _)) = differences.into_iter().find(|(_, differs)| *differs) {
            let other = reports[0].0.display();
            bail!("`{path}` and `{other}` are from different runs: their {what} differs");
        }
        if let Some(twin) = seen.insert(shard.partition.index, path.to_string()) {
            bail!("`{twin}` and `{path}` are both shard {}", shard.partition);
        }
    }
    let (_, shard) = first.context("there are no reports")?;
    let (count, total) = (shard.partition.count, shard.total);
    let missing = (1..=count).filter(|index| !seen.contains_key(index)).take(20);
    let missing = Vec::from_iter(missing.map(|index| format!("hash:{index}/{count}")));
    ensure!(missing.is_empty(), "no report is given for shard {}", missing.join(", "));

    let mut reports = reports.into_iter().map(|(_, report)| report);
    let mut whole = Report { shard: None, ..reports.next().context("there are no reports")? };
    whole.checks.extend(reports.flat_map(|report| report.checks));
    whole.checks.sort_by(|a, b| a.name.cmp(&b.name));
    let distinct = whole.checks.chunk_by(|a, b| a.name == b.name).count();
    ensure!(
        distinct == total && whole.checks.len() == total,
        "the shards should hold {total} checks, each once, and hold {}",
        whole.checks.len()
    );
    Ok(whole)
}
