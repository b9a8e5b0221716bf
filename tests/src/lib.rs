//! Drives the `cargo-leak` command on fixtures and scratch projects.

mod cost;
mod fixture;
mod run;

use std::path::{Path, PathBuf};
use std::{env, fs};

pub use crate::cost::Cost;
pub use crate::fixture::Fixture;
pub use crate::run::{Check, Finding, Report, Run};

/// A path within this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// The command under test: `CARGO_LEAK`, or else the one that Cargo built for this test.
pub fn runner() -> PathBuf {
    let path = ["CARGO_LEAK", "CARGO_BIN_EXE_runner"].into_iter().find_map(env::var_os);
    std::path::absolute(path.expect("set CARGO_LEAK to the command's path")).unwrap()
}

/// How `actual` differs from a stored file, if it does. With `BLESS=1` the file is written instead.
pub fn difference(stored: &Path, actual: &str) -> Option<String> {
    let expected = fs::read_to_string(stored).unwrap_or_default();
    if expected == actual {
        return None;
    } else if env::var_os("BLESS").is_some_and(|bless| bless == "1") {
        fs::write(stored, actual).unwrap();
        return None;
    }
    let diff = similar::TextDiff::from_lines(expected.as_str(), actual);
    Some(format!("{} differs; BLESS=1 accepts this:\n{}", stored.display(), diff.unified_diff()))
}
