//! Which tests are selected: libtest's filters, and partitions.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Which checks, as in libtest")]
pub struct Filter {
    /// Only the checks whose names contain one of these
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,
    /// Match filters and --skip against whole names
    #[arg(long)]
    pub exact: bool,
    /// Leave out the checks whose names contain this
    #[arg(long, value_name = "FILTER")]
    pub skip: Vec<String>,
    /// Only the ignored checks
    #[arg(long, conflicts_with = "include_ignored")]
    pub ignored: bool,
    /// The ignored checks too
    #[arg(long)]
    pub include_ignored: bool,
    /// Only shard M of N; `cargo leak merge` joins the shards' reports
    #[arg(long, value_name = "hash:M/N")]
    pub partition: Option<Partition>,
}

impl Filter {
    /// Whether a test is selected in one shard or another.
    pub fn matches(&self, name: &str, ignored: bool) -> bool {
        let hit =
            |pattern: &String| if self.exact { name == pattern } else { name.contains(pattern) };
        (self.filters.is_empty() || self.filters.iter().any(hit))
            && !self.skip.iter().any(hit)
            && (ignored || !self.ignored)
    }

    /// Whether a test whose name starts so can be selected. If not, a planner may save its work.
    pub fn may_match(&self, prefix: &str) -> bool {
        !self.exact
            || self.filters.is_empty()
            || self.filters.iter().any(|name| name.starts_with(prefix))
    }

    pub fn in_shard(&self, group: &str) -> bool {
        self.partition.is_none_or(|partition| partition.holds(group))
    }

    pub fn runs_ignored(&self) -> bool {
        self.ignored || self.include_ignored
    }
}

/// Shard `index` of `count`, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub index: u64,
    pub count: u64,
}

impl Partition {
    /// Whether the work with this name, or this seed, falls to this shard.
    pub fn holds(self, name: &str) -> bool {
        xxh64(name.as_bytes(), 0) % self.count == self.index - 1
    }
}

impl FromStr for Partition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.strip_prefix("hash:").and_then(|rest| rest.split_once('/'));
        match numbers.map(|(index, count)| (index.parse(), count.parse())) {
            Some((Ok(index @ 1..), Ok(count))) if index <= count => Ok(Self { index, count }),
            _ => Err("expected `hash:M/N`, with M from 1 to N".into()),
        }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "hash:{}/{}", self.index, self.count)
    }
}
