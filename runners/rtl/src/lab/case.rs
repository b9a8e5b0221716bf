//! A run from reset, or two that differ in a few operations.

use serde::{Deserialize, Serialize};

use crate::sim::Op;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Line {
    pub op: Op,
    /// What the twin does in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub twin: Option<Op>,
    /// Whether the claim still applies without it.
    #[serde(skip)]
    pub loose: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Case(pub Vec<Line>);

impl Case {
    /// Starts with operations that the claim rests on.
    pub fn of(ops: impl IntoIterator<Item = Op>) -> Self {
        Self::default().then(ops)
    }

    pub fn then(mut self, ops: impl IntoIterator<Item = Op>) -> Self {
        self.0.extend(ops.into_iter().map(|op| Line { op, twin: None, loose: false }));
        self
    }

    /// Adds operations that a witness can do without.
    pub fn loosely(mut self, ops: impl IntoIterator<Item = Op>) -> Self {
        self.0.extend(ops.into_iter().map(|op| Line { op, twin: None, loose: true }));
        self
    }

    /// Adds operations side by side with the twin's.
    pub fn twins(
        mut self,
        ops: impl IntoIterator<Item = Op>,
        twins: impl IntoIterator<Item = Op>,
    ) -> Self {
        let line =
            |(op, twin): (Op, Op)| Line { twin: (twin != op).then_some(twin), op, loose: false };
        self.0.extend(ops.into_iter().zip(twins).map(line));
        self
    }

    /// Lets a witness do without the lines from `first` on.
    pub fn loosen(mut self, first: usize) -> Self {
        self.0[first..].iter_mut().for_each(|line| line.loose = true);
        self
    }

    pub fn has_twin(&self) -> bool {
        self.0.iter().any(|line| line.twin.is_some())
    }

    pub fn ops(&self, twin: bool) -> impl Iterator<Item = &Op> + Clone {
        self.0.iter().map(move |line| line.twin.as_ref().filter(|_| twin).unwrap_or(&line.op))
    }
}
