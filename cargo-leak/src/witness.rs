//! The witnesses of each violated check, stored for `cargo leak replay`. They hold generated
//! inputs, and the flags that rebuild the check.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

use crate::cargo::Flags;
use crate::files;
use crate::project::Project;
use crate::session::{Overrides, Session};

const VERSION: i64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Stored {
    version: i64,
    pub check: String,
    pub cargo: Flags,
    pub overrides: Overrides,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    /// Says which finding it is, to people.
    pub site: String,
    pub witness: serde_json::Value,
}

pub fn folder(project: &Project) -> PathBuf {
    project.output.join("witnesses")
}

pub fn path(project: &Project, check: &str) -> PathBuf {
    let readable = check
        .replace("::", ".")
        .replace(|c: char| !c.is_ascii_alphanumeric() && !".-_".contains(c), "_");
    let hash = xxh64(check.as_bytes(), 0) as u32;
    folder(project).join(format!("{readable:.120}.{hash:08x}.json"))
}

/// Stores the findings' witnesses, and says whether there were any. Older ones stay otherwise, so
/// that a fix can be replayed against them.
pub fn store(session: &Session, check: &str, findings: &mut [leak_check::Finding]) -> Result<bool> {
    let findings = Vec::from_iter(findings.iter_mut().filter_map(|finding| {
        let at = finding.location.as_ref().map(|at| format!(" at {at}")).unwrap_or_default();
        let site = format!("{} in `{}`{at}", finding.kind, finding.subject);
        Some(Finding { site, witness: finding.witness.take()? })
    }));
    if findings.is_empty() {
        return Ok(false);
    }
    let mut cargo = session.cargo.flags.clone();
    if !cargo.workspace && cargo.package.is_empty() {
        // The default depends on the current folder.
        let selected = session.project.selected(&session.cargo.flags);
        cargo.package = selected.map(|member| member.name.clone()).collect();
    }
    let overrides = session.overrides.clone();
    let stored = Stored { version: VERSION, check: check.into(), cargo, overrides, findings };
    files::replace(&path(&session.project, check), &serde_json::to_vec(&stored)?)?;
    Ok(true)
}

pub fn read(path: &Path) -> Result<Stored> {
    files::read_json(path, "version", VERSION)
}
