//! `cargo leak measure`.

mod output;

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use leak_cache::{Accesses, Cache, Layout, Observation, Observer, Policy, Question};

use self::output::Cell;
use crate::cargo::{Cargo, Flags};
use crate::checks::Test;
use crate::checks::cache::{self, Named, Options};
use crate::checks::code::{self, Claim, Discovery, Function};
use crate::filter::Filter;
use crate::progress::Progress;
use crate::record::Attribute;
use crate::session::{Overrides, Session};
use crate::{Status, console};

/// Measure how many bits functions leak through caches, or what one observation gives away
#[derive(clap::Args)]
#[command(after_help = "\
Any function with an attribute of leak-test can be measured, #[subject] included.

Examples:
  cargo leak measure sbox
  cargo leak measure aes --observer misses,hit-miss --sweep
  cargo leak measure aes --cache 32:32:2:fifo --observer misses --histogram
  cargo leak measure aes --accesses data --misses 57
  cargo leak measure aes --cache cache.cfg --misses cfg
  cargo leak measure sbox --observer line-trace --input s=200

Exit status: 0 all was measured, 101 something could not be, 2 it could not run.")]
pub struct Args {
    /// Only the functions whose paths end in one of these, or failing that, contain it
    #[arg(value_name = "FUNCTION")]
    functions: Vec<String>,
    /// Any of line-trace, misses, hit-miss, occupancy and final-lines [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    observer: Vec<Observer>,
    /// Shapes as SETS:LINE:WAYS:POLICY, names from leak.toml, or CHALICE's files [default: 64:64:8:lru]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cache: Vec<String>,
    /// Add CHALICE's caches: 8 to 64 KB, with 1, 2 and 4 ways and lines of 32 bytes
    #[arg(long)]
    sweep: bool,
    /// The caches hold what the set-up left
    #[arg(long)]
    warm: bool,
    /// all: the data and instruction caches; or data
    #[arg(long, value_name = "WHICH", default_value_t)]
    accesses: Accesses,
    /// any-offset: wherever in a line a table may start; or linked
    #[arg(long, value_name = "WHERE", default_value_t)]
    layout: Layout,
    /// Do up to this many times the default amount of work
    #[arg(long, value_name = "N")]
    budget: Option<NonZeroU32>,
    /// Show how often each observation comes up
    #[arg(long)]
    histogram: bool,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
    /// Ask what this many misses give away; `cfg` takes MISSES from the cache's file
    #[arg(long, value_name = "N|cfg", help_heading = "One observation", conflicts_with_all = ["observer", "hit_miss"])]
    misses: Option<String>,
    /// Ask what these hits and misses give away, as in MMHHM
    #[arg(long, value_name = "LETTERS", help_heading = "One observation", conflicts_with = "observer", value_parser = Observation::hit_miss)]
    hit_miss: Option<Observation>,
    /// Set an argument; others are 0. Without the two flags above, ask what this input's run gives away
    #[arg(long, value_name = "NAME=VALUE", help_heading = "One observation", value_parser = argument)]
    input: Vec<(String, String)>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    cargo: Flags,
}

fn argument(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}

impl Args {
    fn caches(&self, session: &Session, function: Function) -> Result<Vec<Named>> {
        let named = |name: &String| match Path::new(name) {
            path if path.extension().is_some_and(|extension| extension == "cfg") => {
                cache::from_chalice(path)
            }
            _ => cache::named(&session.project, &function.member.folder, name),
        };
        let mut caches = self.cache.iter().map(named).collect::<Result<Vec<_>>>()?;
        for (kilobytes, ways) in
            [8, 16, 32, 64].into_iter().flat_map(|size| [1, 2, 4].map(|ways| (size, ways)))
        {
            caches.extend(self.sweep.then_some((
                Cache::new(kilobytes * 1024 / 32 / ways, 32, ways, Policy::Lru)?,
                None,
            )));
        }
        caches.extend(caches.is_empty().then_some((Cache::DEFAULT, None)));
        caches.iter_mut().for_each(|(cache, _)| cache.warm |= self.warm);
        Ok(caches)
    }

    fn question(&self, (cache, own_misses): Named) -> Result<Option<Question>> {
        let misses = self.misses.as_deref().map(|text| match text {
            "cfg" => own_misses.with_context(|| {
                format!("`--misses cfg` needs a cache from a `cache.cfg`, not {cache}")
            }),
            _ => text
                .parse()
                .ok()
                .with_context(|| format!("`--misses {text}` is neither a number nor `cfg`")),
        });
        let observation = misses.transpose()?.map(Observation::Misses).or(self.hit_miss.clone());
        let is_asked = observation.is_some() || !self.input.is_empty();
        Ok(is_asked.then(|| Question { observation, input: self.input.clone() }))
    }

    /// What is to be measured of a function.
    fn options(&self, session: &Session, function: Function) -> Result<Vec<Options>> {
        let mut all = Vec::new();
        for cache in self.caches(session, function)? {
            let question = self.question(cache)?;
            let observers =
                match question.as_ref().and_then(|question| question.observation.as_ref()) {
                    Some(observation) => &[observation.observer()],
                    None if self.observer.is_empty() => Observer::ALL,
                    None => &self.observer[..],
                };
            all.extend(observers.iter().map(|&observer| Options {
                observer,
                accesses: self.accesses,
                layout: if question.is_some() { Layout::Linked } else { self.layout },
                shape: Some(cache.0),
                budget: self.budget,
                question: question.clone(),
                ..Options::default()
            }));
        }
        Ok(all)
    }
}

/// The functions that the user has named.
fn select<'a>(all: &[Function<'a>], wanted: &[String]) -> Result<Vec<Function<'a>>> {
    ensure!(
        !all.is_empty(),
        "no function has an attribute of leak-test; put `#[leak_test::subject]` on one"
    );
    let names = Vec::from_iter(all.iter().map(|function| function.name()));
    let mut chosen = Vec::from_iter(
        all.iter().map(|function| wanted.is_empty() && function.record.ignored.is_none()),
    );
    for text in wanted {
        let ends = |name: &String| name == text || name.ends_with(&format!("::{text}"));
        let is_exact = names.iter().any(ends);
        let matches = |name: &String| if is_exact { ends(name) } else { name.contains(text) };
        if !names.iter().any(matches) {
            let nearest = leak_check::nearest(
                text,
                all.iter().map(|function| function.record.function.as_str()),
            );
            bail!(
                "no annotated function matches `{text}`; the nearest is `{}`",
                nearest.unwrap_or_default()
            );
        }
        chosen.iter_mut().zip(&names).for_each(|(chosen, name)| *chosen |= matches(name));
    }
    Ok(all
        .iter()
        .zip(chosen)
        .filter_map(|(function, chosen)| chosen.then_some(*function))
        .collect())
}

pub fn run(args: Args) -> Result<Status> {
    let filter = Filter { include_ignored: true, ..Filter::default() };
    let session =
        Arc::new(Session::new(Cargo::new(args.cargo.clone()), args.overrides.clone(), filter)?);
    code::validate(&session.project)?;
    let mut members = session.project.selected(&session.cargo.flags);
    let member = members.find(|member| member.leak_test.is_some());
    let member =
        member.context("no selected package depends on leak-test; `cargo leak init` adds it")?;
    let discovery = Discovery::new(
        &session,
        code::first_level(&session, member),
        &session.cargo.flags.targets,
    )?;

    let mut attributes = Vec::new();
    for function in select(
        &Vec::from_iter(discovery.functions(&session).filter(|function| function.is_own())),
        &args.functions,
    )? {
        for options in args.options(&session, function)? {
            let attribute = Attribute {
                kind: "cache".into(),
                name: format!("cache-{}", options.observer),
                opt_levels: Vec::new(),
                cpus: Vec::new(),
                allow: Vec::new(),
                expect_leak: false,
                options: serde_json::to_value(options)?,
            };
            attributes.push((function, attribute));
        }
    }
    let claims =
        attributes.iter().map(|(function, attribute)| Claim::new(&session, *function, attribute));
    let cells =
        measure(&code::tests(&session, &discovery, claims.collect::<Result<_>>()?)?, !args.json);
    let is_question = args.misses.is_some() || args.hit_miss.is_some() || !args.input.is_empty();
    console::print(match (args.json, is_question) {
        (true, _) => output::json(&cells)?,
        (false, true) => output::answers(&cells),
        (false, false) => output::tables(&cells, args.histogram),
    })?;
    Ok(if cells.iter().all(Cell::is_measured) { Status::Passed } else { Status::Failed })
}

/// Runs the tests on all cores.
fn measure(tests: &[Test], shows_progress: bool) -> Vec<Cell> {
    let (progress, next) = (Progress::new(tests.len(), shows_progress), AtomicUsize::new(0));
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let run = |index: usize| {
            let (test, start) = (tests.get(index)?, Instant::now());
            let ran = progress.during(&test.name, || test.job.run());
            Some((index, Cell::new(test, ran, start.elapsed())))
        };
        Vec::from_iter(indices.map_while(run))
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(tests.len());
    let mut cells = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        Vec::from_iter(threads.into_iter().flat_map(|thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }))
    });
    cells.sort_by_key(|(index, _)| *index);
    cells.into_iter().map(|(_, cell)| cell).collect()
}
