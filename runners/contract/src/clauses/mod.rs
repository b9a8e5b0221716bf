//! The clauses that contracts are made of. Each is one row of a table.

mod execution;
mod guessers;
mod observation;

pub use execution::{EXECUTION, Execution};
pub(crate) use execution::{OnFault, Source, Transient};
pub(crate) use guessers::{Detour, Guesser, Step};
pub use observation::{Grain, OBSERVATION, Seen, View};

/// A row of [`OBSERVATION`] or [`EXECUTION`].
#[derive(Debug)]
pub struct Clause<T> {
    pub name: &'static str,
    /// Another name that Revizor has for it.
    pub alias: Option<&'static str>,
    pub summary: &'static str,
    pub meaning: T,
}

impl<T> Clause<T> {
    const fn new(name: &'static str, summary: &'static str, meaning: T) -> Self {
        Self { name, alias: None, summary, meaning }
    }

    const fn or(mut self, alias: &'static str) -> Self {
        self.alias = Some(alias);
        self
    }

    fn names(&self) -> impl Iterator<Item = &'static str> + use<T> {
        [self.name].into_iter().chain(self.alias)
    }
}

impl<T> PartialEq for Clause<T> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// Every name in a table.
pub(crate) fn names<T>(table: &'static [Clause<T>]) -> impl Iterator<Item = &'static str> {
    table.iter().flat_map(Clause::names)
}

/// The clauses that `text` starts with, joined by hyphens, and the rest of it.
pub(crate) fn split<'a, T>(
    table: &'static [Clause<T>],
    mut text: &'a str,
) -> (Vec<&'static Clause<T>>, &'a str) {
    let mut clauses = Vec::new();
    loop {
        let after = |name| match text.strip_prefix(name)? {
            "" => Some(""),
            rest => rest.strip_prefix('-').filter(|rest| !rest.is_empty()),
        };
        let matches = table.iter().filter_map(|row| Some((row, row.names().find_map(after)?)));
        let Some((clause, rest)) = matches.min_by_key(|(_, rest)| rest.len()) else {
            return (clauses, text);
        };
        clauses.push(clause);
        text = rest;
    }
}
