//! Where this command was installed from, so that `init` can take `leak-test` from the same place.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use serde::Deserialize;
use toml_edit::{InlineTable, Value};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, PartialEq)]
pub enum Origin {
    /// The checkout that this command was built in.
    Path(PathBuf),
    Git {
        url: String,
        commit: String,
    },
    /// With its index, unless it is crates.io.
    Registry(Option<String>),
}

impl Origin {
    pub fn find() -> Self {
        installed().as_deref().and_then(Self::remote).unwrap_or_else(|| {
            // Packaging replaces the path of `leak-test` by its version.
            let built_in = Path::new(env!("CARGO_MANIFEST_DIR"));
            match built_in.parent().filter(|_| built_in.ends_with("cargo-leak")) {
                Some(checkout) => Self::Path(checkout.into()),
                None => Self::Registry(None),
            }
        })
    }

    /// Reads one of Cargo's source ids, unless it is a path.
    fn remote(id: &str) -> Option<Self> {
        Some(match id.split_once('+')? {
            ("git", rest) => {
                let (url, commit) = rest.rsplit_once('#')?;
                Self::Git { url: url.split('?').next()?.into(), commit: commit.into() }
            }
            ("registry", "https://github.com/rust-lang/crates.io-index") => Self::Registry(None),
            ("registry", index) => Self::Registry(Some(index.into())),
            ("sparse", _) => Self::Registry(Some(id.into())),
            _ => return None,
        })
    }

    /// `leak-test`, as a dependency in a manifest.
    pub fn dependency(&self) -> Result<Value> {
        let keys = match self {
            Self::Registry(None) => return Ok(VERSION.into()),
            Self::Registry(Some(index)) => {
                vec![("version", VERSION.into()), ("registry-index", index.clone())]
            }
            Self::Git { url, commit } => vec![("git", url.clone()), ("rev", commit.clone())],
            Self::Path(checkout) => {
                let path = checkout.join("leak-test").display().to_string();
                ensure!(
                    Path::new(&path).join("Cargo.toml").exists(),
                    "this command was built beside `{path}`, which is gone; install it again, or \
                     add `leak-test` to [dev-dependencies] yourself"
                );
                vec![("path", path)]
            }
        };
        Ok(InlineTable::from_iter(keys).into())
    }

    /// The flags with which `cargo install` gets this release on another machine.
    pub fn install_flags(&self) -> String {
        match self {
            Self::Git { url, commit } => format!("--git {url} --rev {commit}"),
            Self::Registry(Some(index)) => format!("--index {index} --version {VERSION}"),
            Self::Registry(None) | Self::Path(_) => format!("--version {VERSION}"),
        }
    }
}

/// The source id that `cargo install` recorded beside this program's folder.
fn installed() -> Option<String> {
    #[derive(Deserialize)]
    struct Listing {
        v1: BTreeMap<String, toml::Value>,
    }
    let listing = env::current_exe().ok()?.parent()?.with_file_name(".crates.toml");
    let listing: Listing = toml::from_str(&fs::read_to_string(listing).ok()?).ok()?;
    let start = format!("cargo-leak {VERSION} (");
    listing.v1.keys().find_map(|key| Some(key.strip_prefix(&start)?.strip_suffix(')')?.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_source_becomes_a_dependency() {
        let dependency = |id| Origin::remote(id).unwrap().dependency().unwrap().to_string();
        assert_eq!(
            dependency("git+file:///srv/leak?branch=main#0123abcd"),
            r#"{ git = "file:///srv/leak", rev = "0123abcd" }"#
        );
        assert_eq!(
            dependency("registry+https://github.com/rust-lang/crates.io-index"),
            format!("\"{VERSION}\"")
        );
        assert_eq!(
            dependency("sparse+https://example.org/index/"),
            format!(
                r#"{{ version = "{VERSION}", registry-index = "sparse+https://example.org/index/" }}"#
            )
        );
        assert_eq!(Origin::remote("path+file:///src/cargo-leak"), None);
    }
}
