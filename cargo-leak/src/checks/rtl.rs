//! `[[rtl]]`: the invariants of IP blocks.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use leak_check::{Location, Outcome};
use leak_rtl::{Block, Lab, Setup, Site};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Job, Plan, Ran, Test};
use crate::console;
use crate::session::Session;
use crate::worker::{self, Task};

/// A block, and the entry that names it.
pub struct Declared {
    pub block: Block,
    pub location: Location,
}

impl Declared {
    /// An error that ends the command, at the line that it is about.
    pub fn error(&self, error: leak_rtl::Error) -> anyhow::Error {
        fatal(&error, &self.location)
    }
}

fn fatal(error: &leak_rtl::Error, entry: &Location) -> anyhow::Error {
    console::diagnostic(
        &error.message,
        error.labels.first().map_or(entry, |label| &label.location),
        None,
    )
}

/// The blocks of every selected `leak.toml`.
pub fn blocks(session: &Session) -> Result<Vec<Declared>> {
    let mut all = Vec::new();
    for config in session.configs() {
        let site = Site {
            folder: config.folder.clone(),
            root: session.project.root.clone(),
            cache: session.project.output.join("rtl"),
        };
        for entry in &config.sections.rtl {
            let location = config.location(entry.span());
            let blocks = leak_rtl::blocks(&site, entry.get_ref())
                .map_err(|error| fatal(&error, &location))?;
            all.extend(
                blocks.into_iter().map(|block| Declared { block, location: location.clone() }),
            );
        }
    }
    // A block with an entry of its own is not also tested as one of a tree's.
    let own = Vec::from_iter(
        all.iter()
            .filter(|declared| !declared.block.is_discovered())
            .map(|declared| declared.block.name.clone()),
    );
    all.retain(|declared| !(declared.block.is_discovered() && own.contains(&declared.block.name)));
    Ok(all)
}

pub fn plan(session: &Arc<Session>) -> Result<Plan> {
    if !session.filter.may_match("rtl::") {
        return Ok(Plan::default());
    }
    let mut blocks = blocks(session)?;
    let (all, filters) = (blocks.len(), &session.filter.filters);
    let prefix = |declared: &Declared| format!("rtl::{}::", declared.block.name);
    // Elaborating a tree takes a while, and a filter that spells a block's name has no use for the others.
    if !filters.is_empty()
        && filters
            .iter()
            .all(|filter| blocks.iter().any(|declared| filter.starts_with(&prefix(declared))))
    {
        blocks
            .retain(|declared| filters.iter().any(|filter| filter.starts_with(&prefix(declared))));
    }
    let complete = if blocks.len() == all {
        vec!["rtl::".into()]
    } else {
        Vec::from_iter(blocks.iter().map(prefix))
    };
    let shared = Vec::from_iter(blocks.into_iter().map(|declared| {
        Arc::new(Shared {
            declared,
            setup: OnceLock::new(),
            loaded: OnceLock::new(),
            seed: session.seed(),
        })
    }));
    let plans = leak_rtl::each(&shared, |shared| match shared.declared.block.lacks_module() {
        Some(_) => Ok(leak_rtl::Plan::default()),
        None => shared.declared.block.plan(),
    });
    let (mut tests, mut simulated) = (Vec::new(), Vec::new());
    for (shared, plan) in shared.iter().zip(plans) {
        let (declared, group) = (&shared.declared, prefix(&shared.declared));
        let place = |test: Test| Test {
            group: group.clone(),
            declared: Some(declared.location.clone()),
            ..test
        };
        // One broken spec in a tree costs only its own block.
        let whole = |outcome: Outcome| place(Test::new("rtl", format!("{group}build"), outcome));
        tests.extend(declared.block.lacks_module().map(Outcome::skipped).map(whole));
        let plan = match plan {
            Err(error) if declared.block.is_discovered() => {
                tests.push(whole(error.into()));
                continue;
            }
            plan => plan.map_err(|error| declared.error(error))?,
        };
        let mut needs_model = false;
        for (test, skipped) in plan.tests {
            let name = format!("{group}{test}");
            needs_model |=
                skipped.is_none() && !test.is_audit() && session.runs(&name, &group, false);
            tests.push(place(match skipped {
                Some(reason) => Test::new("rtl", name, Outcome::skipped(reason)),
                None => Test::new("rtl", name, Invariant { shared: shared.clone(), test }),
            }));
        }
        simulated.extend(needs_model.then_some(shared));
    }
    leak_rtl::each(&simulated, |shared| {
        let start = std::time::Instant::now();
        if shared.setup().is_ok() && start.elapsed().as_secs() > 0 && !session.cargo.quiet {
            console::status(
                "Built",
                format_args!(
                    "{} in {:.1}s",
                    shared.declared.block.name,
                    start.elapsed().as_secs_f64()
                ),
            );
        }
    });
    Ok(Plan { tests, complete: complete.into_iter().map(|prefix| (prefix, Vec::new())).collect() })
}

/// What a block's tests share.
struct Shared {
    declared: Declared,
    setup: OnceLock<leak_rtl::Result<PathBuf>>,
    /// Why the model does not get through reset, if it does not.
    loaded: OnceLock<Option<Outcome>>,
    seed: u64,
}

impl Shared {
    fn setup(&self) -> &leak_rtl::Result<PathBuf> {
        self.setup.get_or_init(|| self.declared.block.build()?.store())
    }

    fn failure(&self) -> &Option<Outcome> {
        self.loaded.get_or_init(|| self.ask(Request::Load))
    }

    fn ask(&self, request: Request) -> Option<Outcome> {
        let setup = match self.setup() {
            Ok(setup) => setup.clone(),
            Err(error) => return Some(error.clone().into()),
        };
        match worker::perform(&Simulate { setup, seed: self.seed, request }) {
            Ok(Answer::Done(outcome)) => outcome.map(|outcome| *outcome),
            Ok(Answer::Looped(reason)) => {
                worker::retire();
                Some(Outcome::error(reason))
            }
            Err(error) => Some(Outcome::error(format!("the simulation crashed: {error:#}"))),
        }
    }

    fn simulate(&self, request: Request) -> Outcome {
        self.failure()
            .clone()
            .or_else(|| self.ask(request))
            .unwrap_or_else(|| Outcome::error("the simulation gave no verdict"))
    }
}

struct Invariant {
    shared: Arc<Shared>,
    test: leak_rtl::Test,
}

impl Job for Invariant {
    fn prepare(&self) {
        if !self.test.is_audit() {
            self.shared.failure();
        }
    }

    fn run(&self) -> Ran {
        let block = &self.shared.declared.block;
        let outcome = match self.test.is_audit() {
            true => {
                block.audit().map_or_else(Outcome::from, |audit| audit.outcome(self.test.invariant))
            }
            false => self.shared.simulate(Request::Run(self.test.clone())),
        };
        let setting = BTreeMap::from_iter(
            block.simulator().map(|version| ("verilator".to_owned(), version.to_owned())),
        );
        Ran { outcome: block.accept(&self.test, outcome), setting }
    }

    fn replay(&self, witness: &Value) -> Outcome {
        self.shared.simulate(Request::Replay(self.test.clone(), witness.clone()))
    }
}

#[derive(Serialize, Deserialize)]
enum Request {
    Load,
    Run(leak_rtl::Test),
    Replay(leak_rtl::Test, Value),
}

#[derive(Serialize, Deserialize)]
pub struct Simulate {
    setup: PathBuf,
    seed: u64,
    request: Request,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done(Option<Box<Outcome>>),
    /// The worker has ended, as nothing else stops a design that loops.
    Looped(String),
}

impl Task for Simulate {
    const NAME: &str = "rtl";
    type Answer = Answer;

    fn perform(self) -> Answer {
        thread_local!(static LAB: RefCell<Option<(PathBuf, Lab)>> = const { RefCell::new(None) });
        leak_rtl::on_endless_loop(|reason| {
            let _ = writeln!(
                std::io::stdout(),
                "{}",
                serde_json::json!({ "Ok": Answer::Looped(reason.into()) })
            );
            std::process::exit(101)
        });
        let kept = LAB.take().filter(|(setup, _)| *setup == self.setup).map(|(_, lab)| Ok(lab));
        let mut lab = match kept.unwrap_or_else(|| Lab::new(Setup::load(&self.setup)?, self.seed)) {
            Ok(lab) => lab,
            Err(error) => return Answer::Done(Some(Box::new(error.into()))),
        };
        let outcome = match &self.request {
            Request::Load => None,
            Request::Run(test) => Some(lab.run(test)),
            Request::Replay(test, witness) => Some(lab.replay(test, witness)),
        };
        LAB.set(Some((self.setup, lab)));
        Answer::Done(outcome.map(Box::new))
    }
}
