//! `leak.toml`. Each section deserialises into its runner's own types.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use leak_check::{CpuLevel, Location};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::cargo::OptLevel;
use crate::{console, files};

pub const FILE_NAME: &str = "leak.toml";
/// Describes [`Sections`] to editors.
pub const SCHEMA: &str = include_str!("../templates/leak.schema.json");

/// The sections of one file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sections {
    pub defaults: Defaults,
    pub rtl: Vec<Spanned<leak_rtl::Entry>>,
    #[cfg(engine)]
    pub cache: BTreeMap<String, Spanned<leak_cache::Declaration>>,
    #[cfg(not(engine))]
    pub cache: BTreeMap<String, Spanned<toml::Table>>,
    #[cfg(engine)]
    pub contract: BTreeMap<String, Spanned<leak_contract::Declaration>>,
    #[cfg(not(engine))]
    pub contract: BTreeMap<String, Spanned<toml::Table>>,
    #[cfg(engine)]
    pub cpu: Vec<Spanned<leak_cpu::Declaration>>,
    #[cfg(not(engine))]
    pub cpu: Vec<Spanned<toml::Table>>,
}

/// For every annotated function.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Defaults {
    pub opt_levels: Option<Choices<OptLevel>>,
    pub cpus: Option<Choices<CpuLevel>>,
    pub max_instructions: Option<std::num::NonZeroU64>,
    /// How many times the default amount of work a cache bound may take.
    pub cache_budget: Option<std::num::NonZeroU32>,
    /// Read from the workspace's file alone: one build has one profile.
    pub profile: Option<Spanned<String>>,
}

/// A list with at least one item, and none twice.
#[derive(Deserialize)]
#[serde(try_from = "Vec<T>", bound = "T: Deserialize<'de> + PartialEq + Display")]
pub struct Choices<T>(pub Vec<T>);

impl<T: PartialEq + Display> TryFrom<Vec<T>> for Choices<T> {
    type Error = String;

    fn try_from(items: Vec<T>) -> Result<Self, String> {
        match (0..items.len()).find(|&index| items[..index].contains(&items[index])) {
            Some(index) => Err(format!("`{}` is listed twice", items[index])),
            None if items.is_empty() => Err("an empty list would check nothing".into()),
            None => Ok(Self(items)),
        }
    }
}

/// One `leak.toml`.
pub struct Config {
    /// What its paths are relative to.
    pub folder: PathBuf,
    pub sections: Sections,
    source: Source,
}

impl Config {
    /// The file in `folder`, if it has one. Messages name it relative to `root`.
    pub fn read(folder: &Path, root: &Path) -> Result<Option<Self>> {
        let Some(source) = Source::read(&folder.join(FILE_NAME), root)? else { return Ok(None) };
        let config = Self { folder: folder.into(), sections: source.parse()?, source };
        if let Some(profile) = config.sections.defaults.profile.as_ref().filter(|_| folder != root)
        {
            return Err(
                config.error(profile.span(), "set `profile` in the workspace's `leak.toml`")
            );
        }
        Ok(Some(config))
    }

    /// An error that shows the line where `span` starts.
    pub fn error(&self, span: Range<usize>, message: impl Display) -> anyhow::Error {
        console::diagnostic(&message.to_string(), &self.location(span), None)
    }

    pub fn location(&self, span: Range<usize>) -> Location {
        self.source.location(span)
    }
}

/// A TOML file that people edit.
pub struct Source {
    path: PathBuf,
    shown: String,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path, root: &Path) -> Result<Option<Self>> {
        // A dangling link is an error, not a missing file.
        if path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        {
            return Ok(None);
        }
        let shown = path.strip_prefix(root).unwrap_or(path).display().to_string();
        Ok(Some(Self {
            path: path.into(),
            shown,
            text: files::read_text(path, files::TEXT_LIMIT)?,
        }))
    }

    pub fn location(&self, span: Range<usize>) -> Location {
        let before = &self.text[..self.text.floor_char_boundary(span.start)];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        let line = before.matches('\n').count() + 1;
        let (file, path) = (self.shown.clone(), Some(self.path.clone()));
        Location { file, line: line as u32, column: column as u32, path }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let location = self.location(error.span().unwrap_or_default());
            match unknown_key(error.message()) {
                Some((message, help)) => console::diagnostic(&message, &location, Some(&help)),
                None => console::diagnostic(error.message(), &location, None),
            }
        })
    }
}

/// Rewords serde's "unknown field `a`, expected one of `b`, `c`" around the nearest known name.
fn unknown_key(message: &str) -> Option<(String, String)> {
    let (what, rest) = message.strip_prefix("unknown ")?.split_once(" `")?;
    let (name, expected) = rest.rsplit_once("`, expected ")?;
    let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    let nearest = leak_check::nearest(name, known.iter().copied())?;
    let what = if what == "field" { "key" } else { "value" };
    let message = format!("unknown {what} `{name}`; did you mean `{nearest}`?");
    Some((message, format!("the {what}s here are `{}`", known.join("`, `"))))
}
