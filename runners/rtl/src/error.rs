//! Why a block could not be read, built or run.

use std::path::Path;

use leak_check::{Label, Location, Outcome};
use serde::{Deserialize, Serialize};

/// A cause, with the next step and the lines that it is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub labels: Vec<Label>,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), labels: Vec::new() }
    }

    /// An error about one line, which the message names too.
    pub(crate) fn at(location: &Location, message: impl std::fmt::Display) -> Self {
        let label = Label { location: location.clone(), text: String::new() };
        Self { message: format!("{location}: {message}"), labels: vec![label] }
    }

    /// For `map_err` on a file operation.
    pub(crate) fn io(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |error| Self::new(format!("{}: {error}", path.display()))
    }

    /// A name that matches nothing, with the nearest ones that exist.
    pub(crate) fn unknown<'a>(
        key: &str,
        noun: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let mut known: Vec<&str> = known.into_iter().collect();
        let mut near = Vec::new();
        while near.len() < 3
            && let Some(best) = leak_check::nearest(name, known.iter().copied())
        {
            known.retain(|other| *other != best);
            near.push(format!("`{best}`"));
        }
        let hint = if near.is_empty() {
            "the block has none".into()
        } else {
            format!("nearest: {}", near.join(", "))
        };
        Self::new(format!("`{key}` names `{name}`, which is no {noun} ({hint})"))
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self { labels: error.labels, ..Self::error(error.message) }
    }
}

/// Returns early with a formatted [`Error`].
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::Error::new(format!($($message)*))) };
}
pub(crate) use bail;
