//! Runs planned tests under libtest's interface, judges them, and gathers the report.

use std::fs::File;
use std::num::NonZeroUsize;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anstream::ColorChoice;
use anyhow::{Result, anyhow};
use leak_check::{Outcome, Verdict};
use libtest_mimic::{Arguments, ColorSetting, Completion, FormatSetting, Trial};
use xxhash_rust::xxh64::xxh64;

use crate::baseline::Baseline;
use crate::checks::Test;
use crate::progress::Progress;
use crate::report::text::{self, Style};
use crate::report::{self, Check, Report, Shard, Sources};
use crate::session::Session;
use crate::{console, files, project, witness};

/// libtest's flags for running and printing.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Running and printing, as in libtest")]
pub struct Libtest {
    /// List the checks, and run none
    #[arg(long)]
    pub list: bool,
    /// Run this many checks at once [default: one for each core]
    #[arg(long, value_name = "N", env = "RUST_TEST_THREADS", hide_env = true)]
    pub test_threads: Option<NonZeroUsize>,
    /// How to print results
    #[arg(long, value_enum)]
    pub format: Option<FormatSetting>,
    /// Print one character for each check, and none of Cargo's progress
    #[arg(short, long)]
    pub quiet: bool,
    /// Print the evidence and the accepted findings of passing checks too
    #[arg(long, aliases = ["nocapture", "no-capture"])]
    pub show_output: bool,
    #[arg(long, hide = true)]
    pub logfile: Option<String>,
    /// Flags that scripts pass to libtest or Cargo, and that change nothing here.
    #[arg(long, hide = true, aliases = ["report-time", "no-fail-fast"], action = clap::ArgAction::Count)]
    pub exclude_should_panic: u8,
    #[arg(short = 'Z', hide = true, value_parser = ["unstable-options"])]
    pub unstable: Vec<String>,
}

/// Runs one test at a time, and decides whether it passed.
pub struct Judge {
    pub session: Arc<Session>,
    pub baseline: Baseline,
    pub deny_skipped: bool,
    /// Not for an assertion, which `cargo leak replay` cannot plan again.
    pub store_witnesses: bool,
}

/// A test's entry, and what to print if it failed.
pub struct Judged {
    pub check: Check,
    replayable: bool,
}

impl Judged {
    pub fn text(&self, style: Style) -> String {
        let mut text = text::check(&self.check, style);
        if self.replayable {
            let name = text::inert_line(&self.check.name);
            let plain = name.chars().all(|c| c.is_alphanumeric() || ":_-+.".contains(c));
            let name = if plain { name } else { format!("'{}'", name.replace('\'', r"'\''")) };
            text += &format!("to see where the two runs part: cargo leak replay {name}\n");
        }
        text
    }
}

impl Judge {
    pub fn run(&self, test: &Test) -> Judged {
        let mut sources = Sources::new(&self.session.project.root);
        if let Some(reason) = test.ignored.as_ref().filter(|_| !self.session.filter.runs_ignored())
        {
            let reason = if reason.is_empty() { "ignored" } else { reason };
            let check = sources.check(test, Outcome::skipped(reason).into(), 0.0);
            return Judged { check: Check { ok: true, ignored: true, ..check }, replayable: false };
        }
        let _turn = self.wait_for_turn(test);
        let mut start = Instant::now();
        let ran = panic::catch_unwind(AssertUnwindSafe(|| {
            test.job.prepare();
            start = Instant::now();
            test.job.run()
        }));
        let seconds = start.elapsed().as_secs_f64();
        let mut ran = ran.unwrap_or_else(|_| {
            Outcome::error("cargo-leak itself panicked; this is a bug in it").into()
        });
        let stored = self
            .store_witnesses
            .then(|| witness::store(&self.session, &test.name, &mut ran.outcome.findings));
        let replayable = stored.unwrap_or(Ok(false)).unwrap_or_else(|error| {
            console::warning(format_args!("{error:#}"));
            false
        });
        let mut check = sources.check(test, ran, seconds);
        check.ok = passes(&check, self.deny_skipped);
        self.baseline.judge(&mut check);
        Judged { check, replayable }
    }

    /// A lock that an exclusive test holds alone. It is a file's, as under nextest each test is a
    /// process. Where there can be no file, tests merely overlap.
    fn wait_for_turn(&self, test: &Test) -> Option<File> {
        let file = files::open(&self.session.project.output.join("machine.lock")).ok()?;
        if test.exclusive { file.lock() } else { file.lock_shared() }.ok()?;
        Some(file)
    }
}

/// Whether a verdict passes its test, the baseline aside.
pub fn passes(check: &Check, deny_skipped: bool) -> bool {
    match check.verdict {
        Verdict::Holds => !check.expect_leak,
        Verdict::Violated => check.expect_leak,
        Verdict::Skipped => !deny_skipped,
        Verdict::Inconclusive | Verdict::Error => false,
    }
}

/// Runs or lists the selected tests, printing as libtest does.
pub fn all(judge: Judge, mut tests: Vec<Test>, libtest: &Libtest) -> Result<Report> {
    let (session, total) = (judge.session.clone(), tests.len());
    let filter = &session.filter;
    tests.retain(|test| filter.matches(&test.name, test.ignored.is_some()));
    tests.sort_by(|a, b| (a.exclusive, &a.name).cmp(&(b.exclusive, &b.name)));
    let shard = filter.partition.map(|partition| {
        let names = Vec::from_iter(tests.iter().map(|test| test.name.as_str())).join("\n");
        Shard {
            partition,
            total: tests.len(),
            plan: format!("{:016x}", xxh64(names.as_bytes(), 0)),
        }
    });
    tests.retain(|test| filter.in_shard(&test.group));
    let selected = tests.len();

    let style =
        if libtest.format == Some(FormatSetting::Json) { Style::Plain } else { Style::Coloured };
    let (judge, (sender, receiver)) = (Arc::new(judge), mpsc::channel());
    let progress = Progress::new(selected, style == Style::Coloured && !libtest.quiet);
    let mut trials = Vec::from_iter(tests.into_iter().map(|test| {
        let (judge, sender, progress) = (judge.clone(), sender.clone(), progress.clone());
        let name = text::inert_line(&test.name);
        Trial::ignorable_test(name.clone(), move || {
            let judged = progress.during(&name, || judge.run(&test));
            let result = match &judged.check {
                Check { ok: false, .. } => Err(judged.text(style).trim_end().into()),
                Check { verdict: Verdict::Skipped, reason, .. } => Ok(Completion::Ignored {
                    reason: reason
                        .as_deref()
                        .filter(|reason| *reason != "ignored")
                        .map(text::inert),
                }),
                _ => Ok(Completion::Completed),
            };
            let _ = sender.send(judged.check);
            result
        })
    }));
    // libtest-mimic knows one filter and no shards. It is handed stand-ins to count as filtered out.
    const LEFT_OUT: &str = "\0";
    trials.extend((selected..total).map(|_| Trial::test(LEFT_OUT, || Ok(()))));
    let arguments = Arguments {
        skip: vec![LEFT_OUT.into()],
        exact: true,
        list: libtest.list,
        quiet: libtest.quiet && libtest.format.is_none(),
        format: libtest.format,
        logfile: libtest.logfile.clone(),
        test_threads: if selected <= 1 { Some(1) } else { libtest.test_threads.map(Into::into) },
        color: Some(match ColorChoice::global() {
            ColorChoice::Auto => ColorSetting::Auto,
            ColorChoice::Never => ColorSetting::Never,
            _ => ColorSetting::Always,
        }),
        ..Arguments::default()
    };
    end_when_output_closes();
    let _ = libtest_mimic::run(&arguments, trials);

    let mut checks = Vec::from_iter(receiver.try_iter());
    anyhow::ensure!(libtest.list || checks.len() == selected, "a check ended without a verdict");
    checks.sort_by(|a, b| a.name.cmp(&b.name));
    let workspace = project::prefix(&session.project.root);
    let version = env!("CARGO_PKG_VERSION").into();
    Ok(Report { schema: report::SCHEMA, version, seed: session.seed(), shard, workspace, checks })
}

/// libtest-mimic panics when it cannot print, as in `cargo leak test | head`. That ends the run at
/// once, with an error: its threads would otherwise go through every remaining check.
fn end_when_output_closes() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if panic.location().is_some_and(|at| at.file().contains("libtest-mimic")) {
            let cause = panic.payload_as_str().unwrap_or_default();
            let cause = cause.split('"').nth(1).unwrap_or(cause);
            console::error(&anyhow!("cannot write the results: {cause}"));
            std::process::exit(crate::Status::CouldNotRun as i32);
        }
        report(panic);
    }));
}

/// What libtest's lines leave out: the evidence, and what was accepted.
pub fn summary(report: &Report, libtest: &Libtest) -> Result<()> {
    if libtest.list || libtest.format == Some(FormatSetting::Json) {
        return Ok(());
    }
    let mut lines = String::new();
    let passed = report.checks.iter().filter(|check| check.ok && check.verdict != Verdict::Skipped);
    for check in passed.clone() {
        let name = text::inert_line(&check.name);
        if libtest.show_output {
            lines += &format!("---- {name} ----\n{}\n", text::check(check, Style::Coloured));
        } else if check.accepted {
            lines +=
                &format!("accepted: {name} ({})\n", text::count(check.findings.len(), "finding"));
        }
    }
    let mut evidence = Vec::from_iter(passed.filter_map(|check| check.evidence));
    evidence.sort_by(|a, b| b.cmp(a));
    let counts =
        evidence.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0].name()));
    if !evidence.is_empty() && !libtest.quiet {
        lines += &format!("evidence: {}\n", Vec::from_iter(counts).join(", "));
    }
    console::print(lines)
}
