//! What one command was asked to check.

use std::num::NonZeroU64;
use std::sync::Arc;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use leak_check::{Backend, CpuLevel};
use serde::{Deserialize, Serialize};

use crate::cargo::{Cargo, OptLevel};
use crate::config::Config;
use crate::filter::Filter;
use crate::project::Project;

/// The flags that win over attributes and `leak.toml`.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "How to check")]
pub struct Overrides {
    /// Check functions at these opt-levels, as in 3,z
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub opt_level: Vec<OptLevel>,
    /// Check functions at these CPU levels, as in native,x86-64-v3+aes
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub cpu: Vec<CpuLevel>,
    /// What runs the instructions
    #[arg(long, default_value = "native", value_parser = backend())]
    pub backend: Backend,
    /// Seeds every choice of input [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The most instructions that one run of a function may take [default: 10000000000]
    #[arg(long, value_name = "N")]
    pub max_instructions: Option<NonZeroU64>,
}

/// Parses `--backend`.
pub fn backend() -> impl TypedValueParser<Value = Backend> {
    PossibleValuesParser::new(["native", "unicorn"])
        .try_map(|name| serde_json::from_value(name.into()))
}

/// The flags of every command that plans checks.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    #[command(flatten)]
    pub filter: Filter,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub cargo: crate::cargo::Flags,
}

pub struct Session {
    pub project: Project,
    pub cargo: Cargo,
    pub overrides: Overrides,
    pub filter: Filter,
    /// Whether tests are only named. A planner then builds no more than their names need.
    pub listing: bool,
}

impl Session {
    pub fn new(cargo: Cargo, overrides: Overrides, filter: Filter) -> Result<Self> {
        Ok(Self { project: Project::find(&cargo)?, cargo, overrides, filter, listing: false })
    }

    pub fn open(selection: Selection) -> Result<Arc<Self>> {
        let Selection { filter, overrides, cargo } = selection;
        Self::new(Cargo::new(cargo), overrides, filter).map(Arc::new)
    }

    /// The `leak.toml` files whose own checks are selected.
    pub fn configs(&self) -> impl Iterator<Item = &Config> {
        self.project.selected_configs(&self.cargo.flags)
    }

    pub fn seed(&self) -> u64 {
        self.overrides.seed.unwrap_or_default()
    }

    pub fn profile(&self) -> &str {
        let declared = self.project.setting(&self.project.root, |s| s.defaults.profile.as_ref());
        match (&self.cargo.flags.profile, declared) {
            (Some(profile), _) => profile,
            (None, Some((profile, _))) if !self.cargo.flags.release => profile.get_ref(),
            _ => "release",
        }
    }

    /// Whether a test is going to run.
    pub fn runs(&self, name: &str, group: &str, ignored: bool) -> bool {
        let filter = &self.filter;
        !self.listing
            && filter.matches(name, ignored)
            && filter.in_shard(group)
            && (!ignored || filter.runs_ignored())
    }
}
