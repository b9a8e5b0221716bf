//! `[[cpu]]`: this machine's CPU against a contract.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use leak_check::{Label, Location, Outcome};
use leak_contract::Contract;
use leak_cpu::{Campaign, Declaration, Expectation, Find, Source, Summary, Trouble, Violation};
use serde::{Deserialize, Serialize};

use super::{Job, Plan, Ran, Test, contract};
use crate::project::Project;
use crate::session::Session;
use crate::worker::{self, Task};
use crate::{files, violations};

pub const PREFIX: &str = "cpu::";

/// Reads a table's files, which are relative to `folder`, and looks its contract up.
pub fn campaign(
    project: Option<&Project>,
    folder: &Path,
    declaration: &Declaration,
) -> Result<Campaign> {
    let flat = |error: anyhow::Error| format!("{error:#}");
    let read = |path: &Path| files::read_text(path, files::TEXT_LIMIT).map_err(flat);
    let named = |name: &str| match project {
        Some(project) => contract::named(project, folder, name).map_err(flat),
        None => Contract::named(name).map_err(|error| error.to_string()),
    };
    Ok(declaration.campaign(folder, &read, &named)?)
}

pub fn plan(session: &Arc<Session>) -> Result<Plan> {
    let (project, mut tests) = (&session.project, Vec::new());
    for config in session.configs() {
        for table in &config.sections.cpu {
            let declaration = table.get_ref();
            let mut campaign = campaign(Some(project), &config.folder, declaration)
                .map_err(|error| config.error(table.span(), error))?;
            campaign.seed = session.overrides.seed.unwrap_or(campaign.seed);
            let job = CpuJob {
                campaign,
                root: project.root.clone(),
                file: declaration.program.as_ref().map(|file| config.folder.join(file)),
                folder: violations::folder_of(project, &declaration.name),
            };
            tests.push(Test {
                declared: Some(config.location(table.span())),
                expect_leak: declaration.expect == Some(Expectation::Leak),
                exclusive: true,
                ..Test::new("cpu", format!("{PREFIX}{}", declaration.name), job)
            });
        }
    }
    Ok(Plan { tests, complete: Vec::new() })
}

struct CpuJob {
    campaign: Campaign,
    root: PathBuf,
    /// The user's program.
    file: Option<PathBuf>,
    /// Where a violation is stored.
    folder: PathBuf,
}

impl CpuJob {
    /// The user's program, or else the generated one that was stored.
    fn program(&self) -> Location {
        let generated = || self.folder.join(violations::PROGRAM);
        violations::location(&self.file.clone().unwrap_or_else(generated), &self.root)
    }

    fn name(&self) -> String {
        if self.file.is_some() { self.program().file } else { "a generated program".into() }
    }

    fn outcome(&self, find: Find) -> Result<Outcome> {
        match find {
            Find::Violation(violation) => {
                violations::store(&self.folder, &violation)?;
                let mut finding = violation.finding(&self.name(), &self.program());
                let folder = violations::location(&self.folder, &self.root).file;
                finding.help = Some(format!("`cargo leak minimize {folder}` cuts it down"));
                finding.witness = Some(serde_json::to_value(violation)?);
                Ok(Outcome::violated(vec![finding]))
            }
            Find::Trouble(trouble, text) => {
                let mut outcome = trouble.outcome(&self.name());
                let is_about_program = !matches!(trouble, Trouble::Unable(_) | Trouble::Broken(_));
                if is_about_program && self.file.is_none() {
                    violations::store_program(&self.folder, &text)?;
                }
                if is_about_program {
                    let line = trouble.line().unwrap_or(0) as u32;
                    let location = Location { line, ..self.program() };
                    outcome.labels.push(Label { location, text: String::new() });
                }
                Ok(outcome)
            }
        }
    }

    fn check(&self) -> Result<Ran> {
        let Summary { outcome, find, platform } = worker::perform(&Check(self.campaign.clone()))?;
        let mut ran = Ran::from(match find {
            Some(find) => Outcome { notes: outcome.notes, ..self.outcome(find)? },
            None => outcome,
        });
        let platform = platform.iter().flat_map(|it| it.setting());
        let own = [
            ("contract", self.campaign.terms.contract_name.clone()),
            ("seed", self.campaign.seed.to_string()),
        ];
        ran.setting.extend(platform.chain(own).map(|(key, value)| (key.into(), value)));
        Ok(ran)
    }

    /// The user's program and the terms are today's, so that a fix shows.
    fn rerun(&self, witness: &serde_json::Value) -> Result<Outcome> {
        let mut violation = Violation::deserialize(witness)?;
        violation.report.terms = self.campaign.terms.clone();
        if let Source::Written { text, folder } = &self.campaign.source {
            (violation.program, violation.report.includes) = (text.clone(), folder.clone());
        }
        let text = violation.program.clone();
        match worker::perform(&Replay(violation))? {
            Ok(Some(violation)) => self.outcome(Find::Violation(Box::new(violation))),
            Ok(None) => Ok(Outcome::holds(leak_check::Evidence::Sampled)),
            Err(trouble) => self.outcome(Find::Trouble(trouble, text)),
        }
    }
}

impl Job for CpuJob {
    fn run(&self) -> Ran {
        self.check().unwrap_or_else(|error| Outcome::error(format!("{error:#}")).into())
    }

    fn replay(&self, witness: &serde_json::Value) -> Outcome {
        self.rerun(witness).unwrap_or_else(|error| Outcome::error(format!("{error:#}")))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Check(Campaign);

impl Task for Check {
    const NAME: &str = "cpu";
    type Answer = Summary;

    fn perform(self) -> Summary {
        self.0.check()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Replay(Violation);

impl Task for Replay {
    const NAME: &str = "cpu-replay";
    type Answer = Result<Option<Violation>, Trouble>;

    fn perform(self) -> Self::Answer {
        self.0.replay()
    }
}
