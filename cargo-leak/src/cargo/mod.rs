//! Everything that asks Cargo.

mod build;
mod flags;
#[cfg(engine)]
pub mod link_map;
mod memo;

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{MetadataCommand, TargetKind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::build::{Binary, Build, Request};
pub use self::flags::{Flags, OptLevel, Targets};
pub use self::memo::Memo;
use crate::{console, lifeline};

#[derive(Default)]
pub struct Cargo {
    pub flags: Flags,
    pub quiet: bool,
    pub memo: Option<Memo>,
}

#[derive(Serialize, Deserialize)]
pub struct Workspace {
    pub root: PathBuf,
    pub target: PathBuf,
    pub members: Vec<Member>,
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    pub name: String,
    pub version: String,
    pub folder: PathBuf,
    /// Whether it is selected when no flag says otherwise.
    pub default: bool,
    /// What its code calls `leak-test`, if it depends on it.
    pub leak_test: Option<String>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    pub kind: Kind,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Lib,
    Bin,
    Test,
    Example,
    Bench,
    BuildScript,
}

impl From<&cargo_metadata::Target> for Target {
    fn from(target: &cargo_metadata::Target) -> Self {
        let kind = match target.kind.first() {
            Some(TargetKind::Bin) => Kind::Bin,
            Some(TargetKind::Test) => Kind::Test,
            Some(TargetKind::Example) => Kind::Example,
            Some(TargetKind::Bench) => Kind::Bench,
            Some(TargetKind::CustomBuild) => Kind::BuildScript,
            _ => Kind::Lib,
        };
        Self { kind, name: target.name.clone() }
    }
}

impl Target {
    pub fn crate_name(&self) -> String {
        self.name.replace('-', "_")
    }

    /// Adds it to a selection.
    pub fn select(&self, targets: &mut Targets) {
        let names = match self.kind {
            Kind::Lib => return targets.lib = true,
            Kind::Bin => &mut targets.bin,
            Kind::Test => &mut targets.test,
            Kind::Example => &mut targets.example,
            Kind::Bench => &mut targets.bench,
            Kind::BuildScript => return,
        };
        if !names.contains(&self.name) {
            names.push(self.name.clone());
        }
    }
}

impl Cargo {
    pub fn new(flags: Flags) -> Self {
        Self { flags, ..Self::default() }
    }

    pub fn workspace(&self) -> Result<Workspace> {
        self.remembered("workspace", || {
            let mut command = self.command("metadata");
            command.args(["--format-version=1", "--no-deps"]).args(self.flags.common().0);
            let output = self.output(command).context("Cargo cannot read the workspace")?;
            let metadata = MetadataCommand::parse(String::from_utf8_lossy(&output))?;
            let members = metadata.packages.iter().map(|package| Member {
                id: package.id.repr.clone(),
                name: package.name.to_string(),
                version: package.version.to_string(),
                folder: package.manifest_path.parent().map(Into::into).unwrap_or_default(),
                default: metadata.workspace_default_members.contains(&package.id),
                leak_test: package
                    .dependencies
                    .iter()
                    .find(|d| d.name == "leak-test")
                    .map(|d| d.rename.as_deref().unwrap_or(&d.name).replace('-', "_")),
                targets: package.targets.iter().map(Target::from).collect(),
            });
            Ok(Workspace {
                members: members.collect(),
                root: metadata.workspace_root.into(),
                target: metadata.target_directory.into(),
            })
        })
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        command.arg(subcommand).args(console::cargo_color());
        command.args((self.quiet && self.flags.verbose == 0).then_some("--quiet"));
        // What Cargo sets for a running test. Build scripts that watch these would run again.
        const INHERITED: [&str; 6] = [
            "CARGO_PKG_",
            "CARGO_MANIFEST_",
            "CARGO_BIN_",
            "CARGO_CRATE_NAME",
            "CARGO_PRIMARY_PACKAGE",
            "CARGO_TARGET_TMPDIR",
        ];
        for (name, _) in env::vars_os() {
            let inherited =
                |name: &str| name == "OUT_DIR" || INHERITED.iter().any(|p| name.starts_with(p));
            if name.to_str().is_some_and(inherited) {
                command.env_remove(name);
            }
        }
        command
    }

    /// Runs Cargo, with its own messages on our standard error.
    pub fn output(&self, mut command: Command) -> Result<Vec<u8>> {
        let output =
            lifeline::tie(&mut command).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
        let output =
            output.with_context(|| format!("cannot run `{}`", command.get_program().display()))?;
        ensure!(output.status.success(), "Cargo ended with {}", output.status);
        Ok(output.stdout)
    }

    fn remembered<T>(&self, question: &str, ask: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        match &self.memo {
            Some(memo) => memo.get(question, ask),
            None => ask(),
        }
    }
}
