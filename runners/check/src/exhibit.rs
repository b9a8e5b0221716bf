//! Data that the HTML report draws.

use serde::{Deserialize, Serialize};

/// A picture that supports an outcome or a finding. Its text is never read as markup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Exhibit {
    /// A witness's two runs, side by side. A row is a label, then its value in each run.
    Runs { rows: Vec<[String; 3]> },
    /// How often each observation was seen.
    Histogram { title: String, bars: Vec<(String, f64)> },
    /// A block's registers. The report colours each by the checks that name it. Give it once a block.
    Registers { registers: Vec<Register> },
    /// The result of a fault in each flop at each cycle. A row is a flop's name, then one letter of
    /// `legend` for each cycle, or a space where none was tried. The legend starts with the worst.
    Faults { first_cycle: u64, legend: Vec<(char, String)>, rows: Vec<(String, String)> },
    /// Signals around a failure, each with one hexadecimal value a cycle.
    Waveform { first_cycle: u64, failing_cycle: u64, signals: Vec<(String, Vec<String>)> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Register {
    pub name: String,
    pub offset: u64,
    pub fields: Vec<RegisterField>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RegisterField {
    pub name: String,
    pub lsb: u32,
    pub width: u32,
    /// Such as `rw` or `w1c`.
    pub access: String,
}
