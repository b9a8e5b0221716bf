//! `__one`: what an attribute's test, or an assertion, runs under `cargo test` and nextest.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use leak_check::Verdict;

use crate::baseline::Baseline;
use crate::cargo::{Cargo, Flags, Kind, Memo, Targets};
use crate::checks::code::{self, Claim, Discovery, Function};
use crate::filter::Filter;
use crate::record::{self, Attribute};
use crate::report::text::{self, Style};
use crate::run::Judge;
use crate::session::{Overrides, Session};
use crate::{Status, console, lifeline};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    protocol: u32,
    #[arg(long)]
    manifest_path: PathBuf,
    #[arg(long = "crate")]
    krate: String,
    /// `lib`, `bin` or `test`, as far as a macro can tell.
    #[arg(long)]
    kind: String,
    /// All that were active, separated by commas.
    #[arg(long)]
    features: String,
    /// Names this run of the tests.
    #[arg(long)]
    run: String,
    /// The running test binary.
    #[arg(long)]
    caller: Option<PathBuf>,
    /// Its path, from the crate's name.
    #[arg(long)]
    function: String,
    /// The index of the attribute to check.
    #[arg(long)]
    attribute: Option<usize>,
    /// An assertion's options, as JSON.
    #[arg(long)]
    check: Option<String>,
    #[arg(long)]
    max_bits: Option<f64>,
    /// Print the bounds.
    #[arg(long)]
    measure: bool,
}

pub fn run(args: Args) -> Result<Status> {
    record::check_version(args.protocol)?;
    lifeline::follow_parent()?;
    let session = Arc::new(session(&args)?);
    code::validate(&session.project)?;
    let assertion = args.check.as_deref().map(|json| assertion(json, args.max_bits)).transpose()?;
    let member = session.project.selected(&session.cargo.flags).next().context("no package")?;
    let level = code::first_level(&session, member);
    let discovery = Discovery::new(&session, level, &session.cargo.flags.targets)?;
    let function = find(discovery.functions(&session), &args.function.replace("r#", ""))?;
    ensure!(
        function.record.features.join(",") == args.features
            || !args.function.starts_with(&args.krate),
        "the test was built with the features [{}], and the check would be with [{}]",
        args.features,
        function.record.features.join(",")
    );
    let attribute = assertion.as_ref().or_else(|| function.record.checks.get(args.attribute?));
    let attribute = attribute.context("the source has changed since the test was built")?;
    let tests =
        code::tests(&session, &discovery, vec![Claim::new(&session, function, attribute)?])?;

    // An assertion states its own bound, and takes nothing from an attribute's entry.
    let baseline = match assertion {
        Some(_) => Baseline::default(),
        None => Baseline::read(&session.project.root)?,
    };
    let judge = Judge {
        session: session.clone(),
        baseline,
        deny_skipped: false,
        store_witnesses: assertion.is_none(),
    };
    let judged = Vec::from_iter(tests.iter().map(|test| judge.run(test)));
    for judged in &judged {
        let name = text::inert_line(&judged.check.name);
        console::remark(format_args!("---- {name} ----\n{}", judged.text(Style::Coloured)));
    }
    let mut checks = judged.iter().map(|judged| &judged.check);
    if checks.clone().any(|check| !check.ok) {
        return Ok(Status::Failed);
    } else if checks.clone().all(|check| check.verdict == Verdict::Skipped) {
        return Ok(Status::Skipped);
    }
    console::print("passed\n")?;
    if args.measure {
        let bits =
            checks.by_ref().filter_map(|check| check.bits).map(|bits| (bits.lower, bits.upper));
        let worst = bits.reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)));
        let (lower, upper) = worst.context("the check gave no bounds")?;
        console::print(format_args!("{lower:?} {upper:?}\n"))?;
    }
    Ok(Status::Passed)
}

/// A session that selects the caller's target, with its features.
fn session(args: &Args) -> Result<Session> {
    let flags = Flags {
        manifest_path: Some(args.manifest_path.clone()),
        no_default_features: true,
        features: args.features.split_terminator(',').map(String::from).collect(),
        ..Flags::default()
    };
    let folder = args.caller.as_ref().map(|caller| caller.with_added_extension("leak"));
    let memo = folder.map(|folder| Memo { folder, run: args.run.clone() });
    // The test harness has decided to run it.
    let filter = Filter { include_ignored: true, ..Filter::default() };
    let mut session =
        Session::new(Cargo { flags, quiet: true, memo }, Overrides::default(), filter)?;

    let mut members = session.project.members.iter();
    let member = members.find(|member| args.manifest_path.parent() == Some(&member.folder));
    let member = member.context("Cargo does not list the test's package in its workspace")?;
    let kinds: &[_] = match args.kind.as_str() {
        "bin" => &[Kind::Bin, Kind::Example],
        "test" => &[Kind::Test, Kind::Bench],
        _ => &[Kind::Lib, Kind::Example],
    };
    let target = kinds.iter().find_map(|&kind| {
        member
            .targets
            .iter()
            .find(|target| target.kind == kind && target.crate_name() == args.krate)
    });
    let target = target.with_context(|| {
        format!("`{}` is no target of `{}`; checks cannot be in a doctest", args.krate, member.name)
    })?;
    let mut targets = Targets::default();
    target.select(&mut targets);
    (session.cargo.flags.package, session.cargo.flags.targets) =
        (vec![member.name.clone()], targets);
    Ok(session)
}

fn assertion(json: &str, max_bits: Option<f64>) -> Result<Attribute> {
    let mut attribute: Attribute = serde_json::from_str(json)?;
    if let Some(bits) = max_bits {
        ensure!(bits.is_finite() && bits >= 0.0, "`max_bits` is {bits}; it must be 0 or more");
        attribute.options["max_bits"] = bits.into();
    }
    Ok(attribute)
}

/// The function at this path. One that is declared within another has that one in its path too.
fn find<'a>(functions: impl Iterator<Item = Function<'a>>, path: &str) -> Result<Function<'a>> {
    let (scope, name) = path.rsplit_once("::").unwrap_or_default();
    let mut found = Vec::from_iter(functions.filter(|function| {
        let rest = scope.strip_prefix(&function.record.module);
        function.record.function == name
            && rest.is_some_and(|r| r.is_empty() || r.starts_with("::"))
    }));
    found.sort_by_key(|function| std::cmp::Reverse(function.record.module.len()));
    match found[..] {
        [] => bail!("`{path}` has no harness; put `#[leak_test::subject]` on it"),
        [a, b, ..] if a.record.module == b.record.module => {
            bail!("`{}` has two annotated functions named `{name}`; rename one", a.record.module)
        }
        [function, ..] => Ok(function),
    }
}
