//! `#[cache_bound]`, `assert_leak!` and `measure!`: how many bits a function leaks through a cache.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use leak_cache::{Accesses, Cache, Declaration, Layout, Observer, Question, Setting};
use leak_check::{Checked, Outcome, Subject};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml::Spanned;

use super::code::Property;
use crate::config::Config;
use crate::files;
use crate::project::Project;
use crate::worker::{self, Task};

/// The most that a `cache.cfg` may hold.
const CHALICE_LIMIT: u64 = 1 << 20;

/// A cache, with the `MISSES` of the `cache.cfg` that it comes from.
pub type Named = (Cache, Option<u64>);

/// An attribute's options. The macros write the first five, and only `cargo leak measure` the others.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub max_bits: Option<f64>,
    pub observer: Observer,
    pub cache: Option<String>,
    pub accesses: Accesses,
    pub layout: Layout,
    /// In place of `cache`.
    pub shape: Option<Cache>,
    pub budget: Option<NonZeroU32>,
    pub question: Option<Question>,
}

/// Refuses a bad `[cache.NAME]`, whether or not anything uses it.
pub fn validate(config: &Config) -> Result<()> {
    config
        .sections
        .cache
        .values()
        .try_for_each(|declaration| declared(config, declaration).map(drop))
}

fn declared(config: &Config, declaration: &Spanned<Declaration>) -> Result<Named> {
    let file = declaration.get_ref().chalice.as_ref();
    let read = || -> Result<Named> {
        let text = file
            .map(|file| files::read_text(&config.folder.join(file), CHALICE_LIMIT))
            .transpose()?;
        let cache = declaration.get_ref().cache(text.as_deref());
        cache.map_err(|error| {
            file.map_or(anyhow!("{error}"), |file| anyhow!("`{}`: {error}", file.display()))
        })
    };
    read().map_err(|error| config.error(declaration.span(), format!("{error:#}")))
}

/// The cache in one of CHALICE's files.
pub fn from_chalice(path: &Path) -> Result<Named> {
    let (cache, misses) = Cache::from_chalice(&files::read_text(path, CHALICE_LIMIT)?)
        .with_context(|| format!("cannot use `{}`", path.display()))?;
    Ok((cache, Some(misses)))
}

/// The cache of this name, declared in `folder` or at the root, or of this shape.
pub fn named(project: &Project, folder: &Path, name: &str) -> Result<Named> {
    if let Some((declaration, config)) =
        project.setting(folder, |sections| sections.cache.get(name))
    {
        return declared(config, declaration);
    } else if name.contains(':') {
        return Ok((
            name.parse().with_context(|| format!("the cache `{name}` is impossible"))?,
            None,
        ));
    }
    let declared = project.configs.iter().flat_map(|config| config.sections.cache.keys());
    Err(match leak_check::nearest(name, declared.map(String::as_str)) {
        Some(nearest) => {
            anyhow!("unknown cache `{name}`; the nearest in `leak.toml` is `{nearest}`")
        }
        None => anyhow!(
            "unknown cache `{name}`; write SETS:LINE:WAYS:POLICY, or declare `[cache.{name}]` in `leak.toml`"
        ),
    })
}

pub fn property(project: &Project, folder: &Path, options: &Value) -> Result<Arc<dyn Property>> {
    let Options { max_bits, observer, cache, accesses, layout, shape, budget, question } =
        Options::deserialize(options)?;
    let cache =
        cache.map(|name| named(project, folder, &name)).transpose()?.map(|(cache, _)| cache);
    let budget = budget.or(project
        .setting(folder, |sections| sections.defaults.cache_budget)
        .map(|(budget, _)| budget));
    let (cache, budget) =
        (cache.or(shape).unwrap_or(Cache::DEFAULT), budget.unwrap_or(NonZeroU32::MIN));
    Ok(Arc::new(Bound {
        setting: Setting { observer, cache, accesses, layout, budget },
        max_bits,
        question,
    }))
}

#[derive(Clone, Serialize, Deserialize)]
struct Bound {
    setting: Setting,
    max_bits: Option<f64>,
    question: Option<Question>,
}

impl Property for Bound {
    fn setting(&self) -> Vec<(&'static str, String)> {
        let Setting { observer, cache, accesses, layout, .. } = self.setting;
        let fixed = [
            ("observer", observer.to_string()),
            ("cache", cache.to_string()),
            ("accesses", accesses.to_string()),
            ("layout", layout.to_string()),
        ];
        fixed.into_iter().chain(self.max_bits.map(|bits| ("max-bits", bits.to_string()))).collect()
    }

    fn check(&self, subject: Subject) -> Result<Checked> {
        worker::perform(&Check(subject, self.clone()))
    }

    fn replay(&self, subject: Subject, witness: &Value) -> Result<Outcome> {
        worker::perform(&Replay(subject, self.clone(), witness.clone()))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Check(Subject, Bound);

impl Task for Check {
    const NAME: &str = "cache";
    type Answer = Checked;

    fn perform(self) -> Checked {
        let Self(subject, Bound { setting, max_bits, question }) = self;
        match question {
            Some(question) => leak_cache::ask(&subject, &setting, &question),
            None => leak_cache::check(&subject, &setting, max_bits),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Replay(Subject, Bound, Value);

impl Task for Replay {
    const NAME: &str = "cache-replay";
    type Answer = Outcome;

    fn perform(self) -> Outcome {
        leak_cache::replay(&self.0, &self.1.setting, self.1.max_bits, &self.2)
    }
}
