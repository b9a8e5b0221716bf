//! `[[cpu]]`, on a machine where it cannot run.

use std::sync::Arc;

use anyhow::Result;
use leak_check::Outcome;

use super::{Plan, Test};
use crate::session::Session;

pub fn plan(session: &Arc<Session>) -> Result<Plan> {
    let mut plan = Plan::default();
    for config in session.configs() {
        for table in &config.sections.cpu {
            let name = table.get_ref().get("name").and_then(toml::Value::as_str);
            let name = name.ok_or_else(|| config.error(table.span(), "missing field `name`"))?;
            let skipped = Outcome::skipped("checks of the CPU need x86-64 Linux");
            let declared = Some(config.location(table.span()));
            plan.tests.push(Test { declared, ..Test::new("cpu", format!("cpu::{name}"), skipped) });
        }
    }
    Ok(plan)
}
