//! `cargo leak fuzz`.

use std::env;
use std::io::{self, IsTerminal};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use leak_check::Verdict;
use leak_cpu::generator::Category;
use leak_cpu::{Campaign, Declaration, Find, Run, Trouble};

use crate::cargo::{Cargo, Flags};
use crate::checks::cpu;
use crate::filter::Partition;
use crate::project::Project;
use crate::report::text;
use crate::{Status, config, console, files, violations};

/// Test this CPU against a contract with random programs, for as long as you like
#[derive(clap::Args)]
#[command(after_help = "\
It runs until the first violation, the end of --time or --programs, or Ctrl-C. Each violation is
stored at once, as a folder for `cargo leak replay` and `cargo leak minimize`.

Examples:
  cargo leak fuzz --contract ct-seq
  cargo leak fuzz --contract ct-cond-bpas --time 8h --keep-going
  cargo leak fuzz --revizor config.yaml --programs 10000

Exit status: 0 no violation, 101 a violation or an undecided program, 2 it could not run.")]
pub struct Args {
    /// A [[cpu]] entry of leak.toml to take the settings from. Flags win over its keys
    name: Option<String>,
    /// A built-in contract, or one from leak.toml [default: ct-seq]
    #[arg(long, value_name = "NAME")]
    contract: Option<String>,
    /// Revizor's categories of instruction, as in BASE-BINARY,BASE-COND_BR
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    instructions: Option<Vec<Category>>,
    /// A Revizor config.yaml to take the settings from
    #[arg(long, value_name = "FILE")]
    revizor: Option<PathBuf>,
    /// Try this .asm program with ever new inputs, and generate none
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// Stop after this long, as in 90s, 10m or 8h
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    time: Option<Duration>,
    /// Stop after this many programs
    #[arg(long, value_name = "N")]
    programs: Option<NonZeroU64>,
    /// Seeds the programs and their inputs [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Go on after a violation
    #[arg(long)]
    keep_going: bool,
    /// Only the programs of shard M of N
    #[arg(long, value_name = "hash:M/N")]
    partition: Option<Partition>,
    /// Where to store violations [default: target/leak/fuzz]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The Cargo.toml, or a leak.toml that stands alone
    #[arg(short, long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
}

/// How often the progress is shown: on a terminal, and in a log.
const INTERVALS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(60)];
/// Past this many, violations are counted and no longer stored.
const MOST_STORED: u64 = 1000;

/// The project around the current folder. Unlike the other commands, these two need none.
pub fn project(manifest_path: Option<PathBuf>) -> Result<Option<Project>> {
    let is_root =
        |folder: &Path| ["Cargo.toml", config::FILE_NAME].iter().any(|it| folder.join(it).exists());
    let exists = manifest_path.is_some() || env::current_dir()?.ancestors().any(is_root);
    exists
        .then(|| Project::find(&Cargo::new(Flags { manifest_path, ..Flags::default() })))
        .transpose()
}

impl Args {
    fn campaign(&self, project: Option<&Project>) -> Result<(Campaign, Option<PathBuf>)> {
        let (mut table, mut folder) = (Declaration::default(), env::current_dir()?);
        if let Some(name) = &self.name {
            let name = name.strip_prefix(cpu::PREFIX).unwrap_or(name);
            let configs = project.iter().flat_map(|project| &project.configs);
            let tables =
                configs.flat_map(|it| it.sections.cpu.iter().map(move |t| (t.get_ref(), it)));
            let (found, config) =
                tables.clone().find(|(it, _)| it.name == name).ok_or_else(|| {
                    let nearest = leak_check::nearest(name, tables.map(|(it, _)| it.name.as_str()));
                    let hint =
                        nearest.map(|it| format!("; did you mean `{it}`?")).unwrap_or_default();
                    anyhow!("no `[[cpu]]` entry is named `{name}`{hint}")
                })?;
            (table, folder) = (found.clone(), config.folder.clone());
        }
        let given = |path: &Option<PathBuf>| path.as_ref().map(std::path::absolute).transpose();
        let table = Declaration {
            contract: self.contract.clone().or(table.contract),
            instructions: self.instructions.clone().or(table.instructions),
            revizor: given(&self.revizor)?.or(table.revizor),
            program: given(&self.program)?.or(table.program),
            seed: self.seed.or(table.seed),
            ..table
        };
        let file = table.program.as_ref().map(|file| folder.join(file));
        Ok((cpu::campaign(project, &folder, &table)?, file))
    }
}

/// A line of progress, which on a terminal is redrawn in place.
struct Meter {
    start: Instant,
    shown: Instant,
    is_live: bool,
}

impl Meter {
    fn describe(&self, run: &Run) -> String {
        let (tally, seconds) = (run.tally(), self.start.elapsed().as_secs_f64());
        format!(
            "{} in {seconds:.1} s ({:.0} an hour), {}, {}",
            text::count(tally.programs as usize, "program"),
            tally.programs as f64 * 3600.0 / seconds,
            text::count(tally.suspects as usize, "suspect"),
            text::count(tally.violations as usize, "violation"),
        )
    }

    fn tick(&mut self, run: &Run) {
        if self.shown.elapsed() >= INTERVALS[usize::from(!self.is_live)] {
            self.shown = Instant::now();
            match self.is_live {
                true => eprint!("\r\x1b[?7l\x1b[K     Fuzzing {}\x1b[?7h", self.describe(run)),
                false => console::status("Fuzzing", self.describe(run)),
            }
        }
    }

    fn clear(&self) {
        if self.is_live {
            eprint!("\r\x1b[K");
        }
    }
}

pub fn run(args: Args) -> Result<Status> {
    let project = project(args.manifest_path.clone())?;
    let (campaign, file) = args.campaign(project.as_ref())?;
    let own = project.map_or("target/leak".into(), |project| project.output);
    let output = args.output.clone().unwrap_or(own.join("fuzz"));
    std::fs::create_dir_all(&output)
        .with_context(|| format!("cannot create `{}`", output.display()))?;
    let turn = files::open(&own.join("machine.lock")).ok();
    if let Some(turn) = turn.as_ref().filter(|turn| turn.try_lock().is_err()) {
        console::status("Waiting", "for the project's other checks to end");
        turn.lock()?;
    }
    let file = file.as_deref();
    let mut run = campaign.start().map_err(|it| violations::error(&it, file.unwrap_or(&output)))?;
    let setting = run.platform().setting().map(|(key, value)| format!("{key} {value}")).join("; ");
    let (contract, seed) = (&campaign.terms.contract_name, campaign.seed);
    console::status("Testing", format_args!("`{contract}` with seed {seed}; {setting}"));

    let (start, is_live) = (Instant::now(), io::stderr().is_terminal());
    let (mut meter, mut failures) = (Meter { start, shown: start, is_live }, 0);
    let rounds = 0..args.programs.map_or(u64::MAX, NonZeroU64::get);
    for round in rounds.filter(|it| args.partition.is_none_or(|shard| shard.holds(&it.to_string())))
    {
        if args.time.is_some_and(|budget| start.elapsed() >= budget) {
            break;
        }
        let Some(find) = run.round(round) else {
            meter.tick(&run);
            continue;
        };
        meter.clear();
        failures += 1;
        let folder = free_folder(&output, &format!("seed-{seed}-round-{round}"));
        let stops = !args.keep_going && matches!(find, Find::Violation(_));
        match find {
            Find::Violation(_) | Find::Trouble(Trouble::Undecided { .. }, _)
                if failures > MOST_STORED => {}
            find => report(find, &folder, file)?,
        }
        if stops {
            break;
        }
    }
    meter.clear();
    console::status("Finished", meter.describe(&run));
    let outcome = run.outcome();
    for note in outcome.notes.iter().chain(&outcome.reason) {
        console::print(format_args!("note: {}\n", text::inert(note)))?;
    }
    Ok(if failures == 0 && outcome.verdict == Verdict::Holds {
        Status::Passed
    } else {
        Status::Failed
    })
}

/// Another campaign may have had the same seed.
fn free_folder(output: &Path, name: &str) -> PathBuf {
    let others = (2..).map(|number| output.join(format!("{name}.{number}")));
    let mut folders = std::iter::once(output.join(name)).chain(others);
    folders.find(|folder| !folder.exists()).expect("there is no end to them")
}

/// Stores and shows what a round found. An error ends the campaign. `file` is the user's program.
fn report(find: Find, folder: &Path, file: Option<&Path>) -> Result<()> {
    let shown = violations::location(folder, &env::current_dir()?).file;
    match (find, file) {
        (Find::Violation(violation), _) => {
            violations::store(folder, &violation)?;
            violations::print(folder, &violation)?;
            console::status("Stored", format_args!("{shown}; try `cargo leak minimize {shown}`"));
            Ok(())
        }
        (Find::Trouble(trouble, _), Some(file)) => Err(violations::error(&trouble, file)),
        (Find::Trouble(trouble, text), None) => {
            violations::store_program(folder, &text)?;
            let error = violations::error(&trouble, &folder.join(violations::PROGRAM));
            if !matches!(trouble, Trouble::Undecided { .. }) {
                return Err(error);
            }
            console::warning(format_args!("{shown} is undecided: {trouble}"));
            Ok(())
        }
    }
}
