//! Has the linker write a map beside each test binary, which tells cache checks how tables are aligned.
//!
//! LLD takes only a fixed path for it, and Cargo has no flags for one target. So this program stands in front
//! of the compiler, and of the user's own wrapper, and adds the flag. That changes no fingerprint.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// Set while this program is the wrapper: to the user's own, or to nothing.
const WRAPPED: &str = "CARGO_LEAK_WRAPPED";

/// Makes a Cargo command run the compiler through this program.
pub fn request(command: &mut Command, own_wrapper: Option<&Path>) -> Result<()> {
    let program = env::current_exe().context("cannot find this program")?;
    command.env("RUSTC_WRAPPER", program).env(WRAPPED, own_wrapper.unwrap_or(Path::new("")));
    Ok(())
}

/// If Cargo started this program as its wrapper: the command to run in its place.
pub fn compiler() -> Option<Command> {
    let wrapper = Some(env::var_os(WRAPPED)?).filter(|wrapper| !wrapper.is_empty());
    let words = Vec::from_iter(wrapper.into_iter().chain(env::args_os().skip(1)));
    let mut command = Command::new(words.first()?);
    command.args(&words[1..]);
    if let Some(map) = map_path(&words) {
        let flag = OsString::from_iter([OsStr::new("-Clink-arg=-Map="), map.as_os_str()]);
        command.arg("-Clink-arg=-Xlinker").arg(flag);
    }
    Some(command)
}

/// Where the map goes, if these arguments link a test through a C compiler.
fn map_path(words: &[OsString]) -> Option<PathBuf> {
    let after = |flag: &str| words.iter().skip_while(|word| *word != flag).nth(1);
    let option = |name: &str| {
        words
            .iter()
            .rev()
            .find_map(|word| word.to_str()?.trim_start_matches("-C").strip_prefix(name))
    };
    let is_test = words.iter().any(|word| word == "--test")
        || words.array_windows().any(|[a, b]| a == "--cfg" && b == "test");
    let linker = option("linker=").and_then(|linker| Path::new(linker).file_name()?.to_str());
    let is_direct = linker.is_some_and(|name| name.ends_with("ld") || name.starts_with("ld."))
        || option("linker-flavor=").is_some_and(|flavor| !flavor.contains("cc"));
    let name = format!(
        "{}{}.map",
        after("--crate-name")?.to_str()?,
        option("extra-filename=").unwrap_or_default()
    );
    (is_test && !is_direct).then_some(Path::new(after("--out-dir")?).join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tests_that_a_c_compiler_links_get_a_map() {
        let path = |more: &str| {
            let line = format!("rustc --crate-name a -C extra-filename=-12 --out-dir /out {more}");
            map_path(&Vec::from_iter(line.split(' ').map(OsString::from)))
        };
        for more in ["--test", "--cfg test", "--test -C linker=clang"] {
            assert_eq!(path(more), Some("/out/a-12.map".into()), "{more}");
        }
        for more in ["--crate-type lib", "--test -Clinker=rust-lld", "--test -C linker-flavor=ld"] {
            assert_eq!(path(more), None, "{more}");
        }
    }
}
