//! The kinds of check. Each plans its tests, and hands them to its runner.
//!
//! A new kind is a module and one line: in [`PLANNERS`] if `leak.toml` declares it, or in
//! `code::PROPERTIES` if an attribute does.

#[cfg(engine)]
pub mod cache;
pub mod code;
#[cfg(engine)]
pub mod contract;
#[cfg(engine)]
pub mod cpu;
#[cfg(not(engine))]
#[path = "cpu_elsewhere.rs"]
pub mod cpu;
pub mod rtl;
mod variants;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use leak_check::{Location, Outcome};

use crate::console;
use crate::session::Session;

/// Finds every test of one kind, whether or not the filter selects it. An error here is exit 2.
type Planner = fn(&Arc<Session>) -> Result<Plan>;

/// For what `leak.toml` declares.
const PLANNERS: &[Planner] = &[cpu::plan, rtl::plan];

/// One libtest test.
pub struct Test {
    pub name: String,
    /// As in reports: `contract`, `cache`, `cpu` or `rtl`.
    pub kind: String,
    /// Tests of one group fall into the same shard.
    pub group: String,
    /// Where its attribute or table is.
    pub declared: Option<Location>,
    /// The reason of its `#[ignore]`, which may be empty.
    pub ignored: Option<String>,
    /// A control, which passes only if it is violated.
    pub expect_leak: bool,
    /// Whether no other check of the project may run meanwhile.
    pub exclusive: bool,
    /// The features that its package was built with.
    pub features: Vec<String>,
    pub job: Box<dyn Job>,
}

impl Test {
    /// A test in a group of its own. Set the other fields with `Test { .., ..Test::new(..) }`.
    pub fn new(kind: &str, name: String, job: impl Job + 'static) -> Self {
        Self {
            group: name.clone(),
            name,
            kind: kind.into(),
            declared: None,
            ignored: None,
            expect_leak: false,
            exclusive: false,
            features: Vec::new(),
            job: Box::new(job),
        }
    }
}

/// The work behind a test. Tests that share work, as an RTL block's do, share it through an `Arc`.
pub trait Job: Send + Sync {
    /// Builds what `run` needs. It runs on the test's thread, and is not timed.
    fn prepare(&self) {}

    fn run(&self) -> Ran;

    /// Reruns a finding's witness: `Violated` if it still shows.
    fn replay(&self, _witness: &serde_json::Value) -> Outcome {
        Outcome::error("this kind of check has no witnesses to replay")
    }
}

/// A test that was settled while planning, as when this machine cannot run it.
impl Job for Outcome {
    fn run(&self) -> Ran {
        self.clone().into()
    }
}

pub struct Ran {
    pub outcome: Outcome,
    /// What was checked, such as `compiler`, `opt-level` and `cpu`.
    pub setting: BTreeMap<String, String>,
}

impl From<Outcome> for Ran {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, setting: BTreeMap::new() }
    }
}

#[derive(Default)]
pub struct Plan {
    pub tests: Vec<Test>,
    /// Each start of a name, such as `rtl::`, for which `tests` has every test that exists under
    /// these features. A baseline's entry there that no test has is stale.
    pub complete: Vec<(String, Vec<String>)>,
}

/// Every test that the selected packages and `leak.toml` files declare.
pub fn plan(session: &Arc<Session>) -> Result<Plan> {
    plan_with(session, &[&[code::plan as Planner], PLANNERS].concat())
}

/// The tests that `leak.toml` declares.
pub fn plan_declared(session: &Arc<Session>) -> Result<Plan> {
    plan_with(session, PLANNERS)
}

fn plan_with(session: &Arc<Session>, planners: &[Planner]) -> Result<Plan> {
    let mut whole = Plan::default();
    for planner in planners {
        let Plan { tests, complete } = planner(session)?;
        whole.tests.extend(tests);
        whole.complete.extend(complete);
    }
    let mut seen = HashMap::new();
    for test in &whole.tests {
        if let Some(first) = seen.insert(&test.name, &test.declared) {
            let message = format!("two checks are named `{}`", test.name);
            let help =
                first.as_ref().map(|first| format!("rename this one, or the one at {first}"));
            return Err(match &test.declared {
                Some(location) => console::diagnostic(&message, location, help.as_deref()),
                None => anyhow::anyhow!(message),
            });
        }
    }
    Ok(whole)
}
