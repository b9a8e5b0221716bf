//! Tests the real CPU against a leakage contract, from an ordinary process.
//!
//! A [`Campaign`] takes programs from the [`generator`] or from the user, and gives each inputs that share
//! contract traces. The executor runs them in a process of its own, and times reloads of that process's
//! sandbox. The analyser looks for a line that one input of a pair leaves cached more often than the
//! other, and clears false alarms in stages. What is left is a [`Violation`], which can be replayed and
//! [`minimise`]d. It is empty on targets other than x86-64 Linux.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod analyser;
mod campaign;
mod classes;
mod declaration;
mod executor;
mod flags;
mod founders;
pub mod generator;
mod inputs;
mod minimiser;
mod model;
mod platform;
mod revizor;
mod rig;
mod sandbox;
mod tester;
mod trouble;
mod violation;

pub use self::campaign::{Campaign, Find, Run, Source, Summary, Terms};
pub use self::declaration::{BadDeclaration, Declaration, Expectation};
pub use self::minimiser::{Minimised, Progress, minimise};
pub use self::platform::Platform;
pub use self::tester::Tally;
pub use self::trouble::Trouble;
pub use self::violation::{Report, Violation};
