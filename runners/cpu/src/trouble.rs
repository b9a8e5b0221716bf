//! Why a program has no verdict.

use std::io;

use leak_check::Outcome;
use leak_contract::trace::TraceError;
use leak_machine::assembly::AssemblyError;
use serde::{Deserialize, Serialize};

use crate::executor::ExecutorError;

/// Why a program has no verdict. A `line` is one of the program's, from 1.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Trouble {
    /// This machine cannot measure.
    #[error("{0}")]
    Unable(String),
    /// The program cannot be run.
    #[error("{message}")]
    Program { message: String, line: Option<usize> },
    /// It ran, and what it showed can be neither believed nor dismissed.
    #[error("{message}")]
    Undecided { message: String, line: Option<usize> },
    #[error("{0}")]
    Broken(String),
}

impl Trouble {
    pub(crate) fn undecided(message: &str) -> Self {
        Self::Undecided { message: message.into(), line: None }
    }

    pub fn line(&self) -> Option<usize> {
        match self {
            Self::Program { line, .. } | Self::Undecided { line, .. } => *line,
            Self::Unable(_) | Self::Broken(_) => None,
        }
    }

    /// The verdict, where the program is called `name`.
    pub fn outcome(&self, name: &str) -> Outcome {
        match self {
            Self::Unable(reason) => Outcome::skipped(reason),
            Self::Program { .. } => Outcome::error(format!("cannot run {name}: {self}")),
            Self::Undecided { .. } => Outcome::inconclusive(format!("{name}: {self}")),
            Self::Broken(reason) => Outcome::error(reason),
        }
    }
}

impl From<ExecutorError> for Trouble {
    fn from(error: ExecutorError) -> Self {
        let message = error.to_string();
        match error {
            ExecutorError::Unable(_) | ExecutorError::Noisy(_) => Self::Unable(message),
            ExecutorError::Endless | ExecutorError::SystemCall => {
                Self::Program { message, line: None }
            }
            ExecutorError::Io(_) | ExecutorError::Died(_) => Self::Broken(message),
        }
    }
}

impl From<AssemblyError> for Trouble {
    fn from(error: AssemblyError) -> Self {
        let message = error.to_string();
        match error {
            AssemblyError::Source(mistakes) => {
                Self::Program { message, line: mistakes.first().and_then(|(line, _)| *line) }
            }
            _ => Self::Broken(message),
        }
    }
}

impl From<TraceError> for Trouble {
    fn from(error: TraceError) -> Self {
        Self::Program { message: error.to_string(), line: error.line }
    }
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Broken(format!("cannot set up the model: {error}"))
    }
}
