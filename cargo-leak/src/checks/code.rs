//! Annotated functions: finds them, names their tests, and builds each opt-level that is needed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use leak_check::{Checked, CpuLevel, Location, Outcome, Subject};
use serde_json::Value;

use super::variants::{Built, Variant, VariantJob, Variants};
use super::{Plan, Test};
use crate::cargo::{Binary, Build, Kind, Member, OptLevel, Request, Targets};
use crate::config::Config;
use crate::console;
use crate::project::Project;
use crate::record::{self, Attribute, Contents, Record};
use crate::session::Session;

/// What an attribute claims of a function. It hands its work to [`crate::worker::perform`].
pub trait Property: Send + Sync {
    /// What it checks, for the report, such as `("contract", "ct-seq")`.
    fn setting(&self) -> Vec<(&'static str, String)>;
    fn check(&self, subject: Subject) -> Result<Checked>;
    fn replay(&self, subject: Subject, witness: &Value) -> Result<Outcome>;
}

/// A kind of attribute.
struct PropertyKind {
    /// An [`Attribute::kind`].
    name: &'static str,
    /// Checks its sections of a `leak.toml`, before anything is built.
    validate: fn(&Config) -> Result<()>,
    /// Reads an [`Attribute::options`], in the package at this folder.
    read: fn(&Project, &Path, &Value) -> Result<Arc<dyn Property>>,
}

const PROPERTIES: &[PropertyKind] = &[
    #[cfg(engine)]
    PropertyKind {
        name: "contract",
        validate: super::contract::validate,
        read: super::contract::property,
    },
    #[cfg(engine)]
    PropertyKind { name: "cache", validate: super::cache::validate, read: super::cache::property },
];

pub fn plan(session: &Arc<Session>) -> Result<Plan> {
    validate(&session.project)?;
    let flags = &session.cargo.flags;
    let mut members = session.project.selected(flags).filter(|member| member.leak_test.is_some());
    let Some(member) = members.find(|m| session.filter.may_match(&format!("{}::", m.name))) else {
        return Ok(Plan::default());
    };
    let first = Discovery::new(session, first_level(session, member), &flags.targets)?;
    let mut claims = Vec::new();
    for function in first.functions(session) {
        if function.is_own() {
            for attribute in &function.record.checks {
                claims.push(Claim::new(session, function, attribute)?);
            }
        }
    }
    let tests = tests(session, &first, claims)?;

    // Flags that leave out targets, or rename variants, hide tests that exist.
    let overrides = &session.overrides;
    let whole = flags.targets == Targets::default()
        && overrides.opt_level.is_empty()
        && overrides.cpu.is_empty();
    let complete = first.build.binaries.iter().filter(|_| whole).filter_map(|binary| {
        let member = owner(&session.project, binary)?;
        Some((format!("{}::", member.name), binary.features.clone()))
    });
    Ok(Plan { tests, complete: complete.collect() })
}

pub fn validate(project: &Project) -> Result<()> {
    let mut configs = project.configs.iter();
    configs.try_for_each(|config| PROPERTIES.iter().try_for_each(|kind| (kind.validate)(config)))
}

/// The opt-level to discover at: one that most functions are checked at anyway.
pub fn first_level(session: &Session, member: &Member) -> Option<OptLevel> {
    let declared = session.project.setting(&member.folder, |s| s.defaults.opt_levels.as_ref());
    session.overrides.opt_level.first().or(declared.map(|(levels, _)| &levels.0[0])).copied()
}

fn owner<'a>(project: &'a Project, binary: &Binary) -> Option<&'a Member> {
    project.members.iter().find(|member| binary.manifest.parent() == Some(&member.folder))
}

/// One build, and what each of its binaries holds.
pub struct Discovery {
    level: Option<OptLevel>,
    build: Build,
    contents: Vec<Contents>,
}

/// An annotated function in one binary.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub member: &'a Member,
    binary: &'a Binary,
    pub record: &'a Record,
}

impl Discovery {
    pub fn new(session: &Session, level: Option<OptLevel>, targets: &Targets) -> Result<Self> {
        let (folder, profile) = (&session.project.output, session.profile());
        let build = session.cargo.build(&Request { folder, profile, opt_level: level, targets })?;
        let contents = build.binaries.iter().map(|binary| record::read(&binary.path));
        Ok(Self { level, contents: contents.collect::<Result<_>>()?, build })
    }

    pub fn functions<'a>(&'a self, session: &'a Session) -> impl Iterator<Item = Function<'a>> {
        self.build.binaries.iter().zip(&self.contents).flat_map(|(binary, contents)| {
            let member = owner(&session.project, binary);
            let records = contents.records.iter();
            records.filter_map(move |record| Some(Function { member: member?, binary, record }))
        })
    }

    /// Whether its code is what a build at `level` would give.
    fn serves(&self, level: Option<OptLevel>) -> bool {
        level == self.level || level.is_some() && level == self.build.uniform_level
    }

    /// This build's copy of a function.
    fn locate(&self, function: Function) -> Option<Built> {
        let mut binaries = self.build.binaries.iter().zip(&self.contents);
        let (binary, contents) = binaries.find(|(binary, _)| {
            (&binary.manifest, &binary.target)
                == (&function.binary.manifest, &function.binary.target)
        })?;
        let wanted = function.record.key();
        let index = contents.records.binary_search_by(|record| record.key().cmp(&wanted)).ok()?;
        Some(Built {
            binary: binary.path.clone(),
            entry: contents.records[index].entry,
            library_path: self.build.library_path.clone(),
            stamp: contents.stamp.clone(),
            compiler: contents.compiler.clone(),
            opt_level: binary.opt_level.clone(),
        })
    }
}

impl Function<'_> {
    /// Whether it is the binary's own, and not a dependency's.
    pub fn is_own(self) -> bool {
        self.record.module.split("::").next() == Some(&self.binary.target.crate_name())
    }

    /// `PACKAGE::PATH::FUNCTION`.
    pub fn name(self) -> String {
        let (package, target) = (&self.member.name, &self.binary.target);
        let is_main =
            target.kind == Kind::Lib || target.kind == Kind::Bin && target.name == *package;
        let mut parts = vec![package.as_str()];
        parts.extend((!is_main).then_some(target.name.as_str()));
        parts.extend(self.record.module.split("::").skip(1));
        parts.push(&self.record.function);
        parts.join("::")
    }

    fn location(self, project: &Project) -> Location {
        let path = project.root.join(&self.record.file);
        let file = path.strip_prefix(&project.root).unwrap_or(&path).display().to_string();
        Location { file, line: self.record.line, column: 0, path: Some(path) }
    }
}

/// One attribute on one function, with its variants.
pub struct Claim<'a> {
    function: Function<'a>,
    attribute: &'a Attribute,
    /// Its tests' name, before the variant.
    name: String,
    /// Nothing where this machine has no runner for it.
    property: Option<Arc<dyn Property>>,
    /// Each test's name, opt-level and CPU level.
    variants: Vec<(String, Option<OptLevel>, Option<CpuLevel>)>,
    /// Whether those include all that the source declares.
    as_declared: bool,
}

impl<'a> Claim<'a> {
    pub fn new(
        session: &Session,
        function: Function<'a>,
        attribute: &'a Attribute,
    ) -> Result<Self> {
        let (project, folder) = (&session.project, &function.member.folder);
        let at_attribute = |error: anyhow::Error| {
            console::diagnostic(&format!("{error:#}"), &function.location(project), None)
        };
        let kind = PROPERTIES.iter().find(|kind| kind.name == attribute.kind);
        let property = kind.map(|kind| (kind.read)(project, folder, &attribute.options));
        let cpus = attribute.cpus.iter().map(|cpu| Ok(cpu.parse()?)).collect::<Result<Vec<_>>>();

        let (levels, all_levels) = choose(
            &session.overrides.opt_level,
            &attribute.opt_levels,
            project.setting(folder, |s| s.defaults.opt_levels.as_ref()).map(|(list, _)| &*list.0),
        );
        let (cpus, all_cpus) = choose(
            &session.overrides.cpu,
            &cpus.map_err(at_attribute)?,
            project.setting(folder, |s| s.defaults.cpus.as_ref()).map(|(list, _)| &*list.0),
        );
        let name = format!("{}::{}", function.name(), attribute.name);
        let mut variants = Vec::new();
        for &level in &levels {
            for cpu in &cpus {
                let mut name = name.clone();
                name.extend(
                    level.filter(|_| levels.len() > 1).map(|level| format!("::opt-{level}")),
                );
                name.extend(cpu.as_ref().filter(|_| cpus.len() > 1).map(|cpu| format!("::{cpu}")));
                variants.push((name, level, cpu.clone()));
            }
        }
        let property = property.transpose().map_err(at_attribute)?;
        Ok(Self {
            function,
            attribute,
            name,
            property,
            variants,
            as_declared: all_levels && all_cpus,
        })
    }

    fn runs(&self, session: &Session, test: &str) -> bool {
        self.property.is_some()
            && session.runs(test, &self.name, self.function.record.ignored.is_some())
    }
}

/// The values of one dimension, from the flag, the attribute or the defaults; `None` is the
/// built-in default. Also whether they cover what the source declares.
fn choose<T: Clone + PartialEq>(
    flag: &[T],
    attribute: &[T],
    defaults: Option<&[T]>,
) -> (Vec<Option<T>>, bool) {
    let declared = if attribute.is_empty() { defaults.unwrap_or_default() } else { attribute };
    let mut chosen = Vec::new();
    for value in if flag.is_empty() { declared } else { flag } {
        if !chosen.contains(&Some(value.clone())) {
            chosen.push(Some(value.clone()));
        }
    }
    let covered =
        flag.is_empty() || !declared.is_empty() && declared.iter().all(|v| flag.contains(v));
    (if chosen.is_empty() { vec![None] } else { chosen }, covered)
}

/// Builds the other opt-levels of the tests that will run, and makes every claim's tests.
pub fn tests(session: &Session, first: &Discovery, claims: Vec<Claim>) -> Result<Vec<Test>> {
    let mut wanted = BTreeMap::<_, Targets>::new();
    for claim in &claims {
        for (name, level, _) in &claim.variants {
            if !first.serves(*level) && claim.runs(session, name) {
                claim.function.binary.target.select(wanted.entry(*level).or_default());
            }
        }
    }
    let mut others = BTreeMap::new();
    for (level, targets) in wanted {
        let shown = level.map_or("the profile's own".into(), |level| level.to_string());
        let discovery = Discovery::new(session, level, &targets);
        others.insert(
            level,
            discovery.with_context(|| format!("cannot build at opt-level {shown}"))?,
        );
    }

    let mut tests = Vec::new();
    for claim in claims {
        let Claim { function, attribute, .. } = claim;
        let (project, folder) = (&session.project, &function.member.folder);
        let limit =
            project.setting(folder, |s| s.defaults.max_instructions).map(|(limit, _)| limit);
        let limit = session.overrides.max_instructions.or(limit);
        let variants = claim.variants.iter().map(|(_, level, cpu)| {
            let discovery = if first.serves(*level) { Some(first) } else { others.get(level) };
            Variant::new(discovery.and_then(|discovery| discovery.locate(function)), cpu.clone())
        });
        let shared = Arc::new(Variants {
            property: claim.property.clone(),
            workspace: project.root.clone(),
            profile: session.profile().into(),
            backend: session.overrides.backend,
            seed: session.seed(),
            max_instructions: limit.map_or(Subject::MAX_INSTRUCTIONS, Into::into),
            allow: attribute.allow.clone(),
            declared: function.location(project),
            all_run: claim.as_declared
                && claim.variants.iter().all(|(n, ..)| claim.runs(session, n)),
            variants: variants.collect(),
        });
        tests.extend(claim.variants.into_iter().enumerate().map(|(index, (name, ..))| Test {
            group: claim.name.clone(),
            declared: Some(shared.declared.clone()),
            ignored: function.record.ignored.clone(),
            expect_leak: attribute.expect_leak,
            features: function.binary.features.clone(),
            ..Test::new(&attribute.kind, name, VariantJob(shared.clone(), index))
        }));
    }
    Ok(tests)
}
