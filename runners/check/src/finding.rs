//! One place where a property is broken.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What an observer of code learns from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LeakKind {
    /// Which instruction runs next.
    Branch,
    /// Which bytes are read or written.
    Address,
    /// The operands of an instruction whose time varies.
    Latency,
    /// The data that is loaded.
    Value,
}

impl LeakKind {
    /// The name in reports and in `allow(...)`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Branch => "branch",
            Self::Address => "address",
            Self::Latency => "latency",
            Self::Value => "value",
        }
    }
}

impl fmt::Display for LeakKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A place in a source file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    /// As reports show it: relative to the workspace, or `CRATE-VERSION/src/...`.
    pub file: String,
    /// From 1; 0 where the line table gives none.
    pub line: u32,
    /// From 1; 0 where it is unknown.
    pub column: u32,
    /// Where the text can be read on this machine. It is kept out of reports.
    pub path: Option<PathBuf>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A remark on a source line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub location: Location,
    pub text: String,
}

/// One function in a call chain.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Its path without generic arguments, with `<T as Trait>::f` as `T::f`.
    pub function: String,
    pub location: Option<Location>,
    /// Whether it was inlined into the next frame.
    pub inlined: bool,
}

/// One site that breaks a property, however often it ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// A [`LeakKind`]'s name for code, the invariant's name for RTL.
    pub kind: String,
    /// The function, register or signal.
    pub subject: String,
    pub location: Option<Location>,
    pub speculative: bool,
    /// The headline: lower case, no full stop.
    pub message: String,
    /// The text under the line at `location`: what differed.
    pub detail: String,
    /// Other lines that take part, in the order of events.
    pub labels: Vec<Label>,
    /// The call chain, innermost first.
    pub frames: Vec<Frame>,
    /// Facts to print below the source, such as the instruction and the two secrets.
    pub notes: Vec<String>,
    /// The next step, such as the allowance to paste.
    pub help: Option<String>,
    pub exhibits: Vec<crate::Exhibit>,
    /// What the runner that made this finding needs to replay it. Only that runner reads it.
    pub witness: Option<serde_json::Value>,
}
