//! `#[contract]`: a function against a leakage contract.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use leak_check::{Checked, Outcome, Subject};
use leak_contract::{Contract, Declaration};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::code::Property;
use crate::config::Config;
use crate::project::Project;
use crate::worker::{self, Task};

/// Refuses a bad `[contract.NAME]`, whether or not anything uses it.
pub fn validate(config: &Config) -> Result<()> {
    for (name, declaration) in &config.sections.contract {
        if Contract::named(name).is_ok() {
            let message = format!("`{name}` is a built-in contract; choose another name");
            return Err(config.error(declaration.span(), message));
        }
        Contract::declared(declaration.get_ref())
            .map_err(|e| config.error(declaration.span(), e))?;
    }
    Ok(())
}

/// The contract of this name: declared in `folder` or at the root, or built in.
pub fn named(project: &Project, folder: &Path, name: &str) -> Result<Contract> {
    let declared = project.setting(folder, |sections| sections.contract.get(name));
    resolve(name, declared.map(|(declaration, _)| declaration.get_ref()), &project.configs)
}

/// The contract of this declaration or, without one, the built-in contract of this name.
pub fn resolve(name: &str, declared: Option<&Declaration>, configs: &[Config]) -> Result<Contract> {
    if let Some(declaration) = declared {
        return Ok(Contract::declared(declaration)?);
    }
    Contract::named(name).map_err(|error| {
        let declared = configs.iter().flat_map(|config| config.sections.contract.keys());
        match leak_check::nearest(name, declared.map(String::as_str)) {
            Some(nearest) => anyhow!("{error} (the nearest in `leak.toml` is `{nearest}`)"),
            None => error.into(),
        }
    })
}

pub fn property(project: &Project, folder: &Path, options: &Value) -> Result<Arc<dyn Property>> {
    let name = options["contract"].as_str().context("the record names no contract")?;
    Ok(Arc::new(Named(name.into(), named(project, folder, name)?)))
}

struct Named(String, Contract);

impl Property for Named {
    fn setting(&self) -> Vec<(&'static str, String)> {
        vec![("contract", self.0.clone())]
    }

    fn check(&self, subject: Subject) -> Result<Checked> {
        worker::perform(&Check(subject, self.1.clone()))
    }

    fn replay(&self, subject: Subject, witness: &Value) -> Result<Outcome> {
        worker::perform(&Replay(subject, self.1.clone(), witness.clone()))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Check(Subject, Contract);

impl Task for Check {
    const NAME: &str = "contract";
    type Answer = Checked;

    fn perform(self) -> Checked {
        leak_contract::check(&self.0, &self.1)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Replay(Subject, Contract, Value);

impl Task for Replay {
    const NAME: &str = "contract-replay";
    type Answer = Outcome;

    fn perform(self) -> Outcome {
        leak_contract::replay(&self.0, &self.1, &self.2)
    }
}
