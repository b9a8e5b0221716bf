//! An `[[rtl]]` entry of `leak.toml`, and the folders that it is read against.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use leak_check::Location;
use serde::{Deserialize, Serialize};

use crate::Invariant;
use crate::error::bail;

/// One `[[rtl]]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Entry {
    pub tree: Option<PathBuf>,
    pub top: Option<String>,
    /// Stands for `top` in test names, where two entries share a top.
    pub name: Option<String>,
    /// Blocks of the `tree` to leave out.
    pub exclude: Vec<String>,
    pub sources: Vec<PathBuf>,
    pub registers: Vec<PathBuf>,
    pub include_dirs: Vec<PathBuf>,
    pub defines: Defines,
    pub parameters: BTreeMap<String, Scalar>,
    pub prefer: Vec<PathBuf>,
    pub bus: Option<Protocol>,
    pub bus_port: Option<String>,
    /// False for a bus that takes whole words only.
    pub strobes: Option<bool>,
    pub clock: Option<String>,
    pub reset: Option<String>,
    pub alerts: Option<Vec<String>>,
    pub alert_within: Option<u32>,
    pub tie: BTreeMap<String, Scalar>,
    pub secrets: Vec<String>,
    pub workload: Vec<String>,
    pub clear: Vec<String>,
    pub protected: Vec<String>,
    pub guards: Vec<Guard>,
    pub encodings: Vec<Encoding>,
    pub privileges: Vec<String>,
    pub allow: Vec<Allow>,
}

impl Entry {
    /// Whether it stands for every block of a tree.
    pub(crate) fn is_whole_tree(&self) -> bool {
        self.tree.is_some() && self.top.is_none()
    }

    /// Refuses keys that cannot be right together.
    pub(crate) fn validate(&self) -> crate::Result<()> {
        let of_one_block = [
            ("name", self.name.is_some()),
            ("registers", !self.registers.is_empty()),
            ("parameters", !self.parameters.is_empty()),
            ("secrets", !self.secrets.is_empty()),
            ("workload", !self.workload.is_empty()),
            ("clear", !self.clear.is_empty()),
            ("protected", !self.protected.is_empty()),
            ("guards", !self.guards.is_empty()),
            ("encodings", !self.encodings.is_empty()),
            ("privileges", !self.privileges.is_empty()),
        ];
        if self.tree.is_none() && (self.top.is_none() || self.sources.is_empty()) {
            bail!("an `[[rtl]]` entry needs `top` and `sources`, or `tree`");
        } else if let Some((key, _)) =
            of_one_block.iter().find(|(_, given)| *given && self.top.is_none())
        {
            bail!("`{key}` is about one block; add `top` to choose one from the tree");
        } else if self.tree.is_none() && !self.exclude.is_empty() {
            bail!("`exclude` leaves blocks out of a `tree`, and this entry has none");
        } else if self.secrets.is_empty() && !self.clear.is_empty() {
            bail!("`clear` needs `secrets`: they are what it must leave no trace of");
        } else if self.alert_window() > 100_000 {
            bail!("`alert-within` is past the limit of 100000 cycles");
        }
        match self.allow.iter().find(|allow| allow.reason.trim().is_empty()) {
            Some(allow) => bail!("the `allow` for `{}` needs a `reason`", allow.subject),
            None => Ok(()),
        }
    }

    /// How many cycles an alert may take.
    pub(crate) fn alert_window(&self) -> u64 {
        self.alert_within.unwrap_or(30).into()
    }
}

/// The bus that a block's registers sit on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    Tlul,
    Apb,
    AhbLite,
    Axi4Lite,
    None,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The value of a tie, parameter or define.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "an integer, a boolean or a string")]
pub enum Scalar {
    Flag(bool),
    Number(i64),
    Text(String),
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => u8::from(*flag).fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// `defines = ["A", "B=1"]`, or `defines = { B = 1 }`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a list such as [\"A\", \"B=1\"], or a table")]
pub enum Defines {
    List(Vec<String>),
    Table(BTreeMap<String, Scalar>),
}

impl Default for Defines {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl Defines {
    /// Each as `NAME` or `NAME=VALUE`.
    pub(crate) fn spelt(&self) -> Vec<String> {
        match self {
            Self::List(list) => list.clone(),
            Self::Table(table) => {
                table.iter().map(|(name, value)| format!("{name}={value}")).collect()
            }
        }
    }
}

/// `action` may not change while `error` is high.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Guard {
    pub error: String,
    pub action: String,
}

/// Only the `true` code of `field` may raise `grants`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Encoding {
    pub field: String,
    #[serde(rename = "true")]
    pub yes: u64,
    #[serde(rename = "false")]
    pub no: u64,
    pub grants: String,
}

/// Accepts the findings of one invariant on a subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allow {
    pub invariant: Invariant,
    pub subject: String,
    pub reason: String,
}

/// Where an entry was declared. All three paths are absolute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// The folder of its `leak.toml`.
    pub folder: PathBuf,
    /// What reports show paths relative to.
    pub root: PathBuf,
    /// The only folder that is written to.
    pub cache: PathBuf,
}

impl Site {
    /// A path as reports show it.
    pub(crate) fn show(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(path).display().to_string()
    }

    pub(crate) fn locate(&self, path: &Path, line: u32, column: u32) -> Location {
        Location { file: self.show(path), line, column, path: Some(path.to_owned()) }
    }

    /// The absolute form of a path that `key` gives, which must exist.
    pub(crate) fn resolve(&self, key: &str, path: &Path) -> crate::Result<PathBuf> {
        let joined = self.folder.join(path);
        // A symbolic link keeps the name that the user gave it.
        let plain = !path.components().any(|part| part == std::path::Component::ParentDir);
        let resolved = if plain {
            joined.metadata().map(|_| joined.components().collect())
        } else {
            joined.canonicalize()
        };
        resolved.map_err(|error| {
            crate::Error::new(format!("`{key}` names {}: {error}", path.display()))
        })
    }
}

/// Parses `12`, `0x1F`, `0b101`, `0o17` or `8'hff`, in any letter case and with underscores.
pub(crate) fn number(text: &str) -> Option<u128> {
    let text = text.replace(['_', ' '], "").to_lowercase();
    let based = text
        .split_once('\'')
        .map(|(_, rest)| rest.trim_start_matches('s'))
        .or(text.strip_prefix('0'));
    let (radix, digits) = match based.and_then(|rest| rest.split_at_checked(1)) {
        Some(("x" | "h", digits)) => (16, digits),
        Some(("b", digits)) => (2, digits),
        Some(("o", digits)) => (8, digits),
        Some(("d", digits)) => (10, digits),
        _ => (10, text.as_str()),
    };
    u128::from_str_radix(digits, radix).ok()
}

/// Whether `name` matches `pattern`, in which `*` stands for any text.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    pattern == name || (pattern.contains('*') && wildmatch::WildMatch::new(pattern).matches(name))
}
