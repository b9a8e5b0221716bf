//! One IP block, from its declaration to its model. Each stage is done once, when first needed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use leak_check::{Evidence, Outcome, Verdict};

use crate::error::bail;
use crate::harness::{Harness, Wiring};
use crate::netlist::{Design, Elaboration, Role, Variable};
use crate::sources::{Library, Listing};
use crate::{
    Audit, Entry, Error, Invariant, Protocol, Result, Setup, Site, Surface, Test, audits, cache,
    config, tree, verilator,
};

pub struct Block {
    /// As in test names.
    pub name: String,
    pub top: String,
    specs: Vec<PathBuf>,
    pub(crate) site: Site,
    pub(crate) entry: Entry,
    /// The top's file, where a tree has shown it.
    home: Option<PathBuf>,
    library: Arc<Library>,
    surface: OnceLock<Result<Surface>>,
    elaborated: OnceLock<Result<Elaborated>>,
    audit: OnceLock<Result<Audit>>,
}

pub(crate) struct Elaborated {
    pub elaboration: Elaboration,
    pub design: Design,
    /// Each choice between two definitions.
    pub choices: Vec<String>,
    /// What each name in a fault test stands for, and which of them are `protected`.
    pub signals: BTreeMap<String, Result<Vec<Variable>>>,
    pub protected: Vec<String>,
}

/// The blocks that an entry names.
pub fn blocks(site: &Site, entry: &Entry) -> Result<Vec<Block>> {
    entry.validate()?;
    let library = Arc::new(Library::new(Listing::of(site, entry)?));
    let specs = entry
        .registers
        .iter()
        .map(|path| site.resolve("registers", path))
        .collect::<Result<Vec<_>>>()?;
    let block = |found: tree::Found| Block {
        name: entry.name.clone().unwrap_or(found.name),
        top: found.top,
        specs: if specs.is_empty() { found.specs } else { specs.clone() },
        site: site.clone(),
        entry: entry.clone(),
        home: found.home,
        library: library.clone(),
        surface: OnceLock::new(),
        elaborated: OnceLock::new(),
        audit: OnceLock::new(),
    };
    let (Some(folder), top) = (&entry.tree, &entry.top) else {
        let top = entry.top.clone().unwrap_or_default();
        return Ok(vec![block(tree::Found {
            name: top.clone(),
            top,
            home: None,
            specs: Vec::new(),
        })]);
    };
    let mut found = tree::blocks(&library);
    let names = Vec::from_iter(found.iter().map(|block| block.name.clone()));
    for (key, pattern) in top
        .iter()
        .map(|top| ("top", top))
        .chain(entry.exclude.iter().map(|pattern| ("exclude", pattern)))
    {
        if !names.iter().any(|name| config::matches(pattern, name)) {
            return Err(Error::unknown(
                key,
                "block of the tree",
                pattern,
                names.iter().map(String::as_str),
            ));
        }
        found.retain(|block| config::matches(pattern, &block.name) == (key == "top"));
    }
    if names.is_empty() {
        bail!(
            "`tree` finds no register spec (.hjson or .rdl) under {}; for a block with none, give `top` and `sources`",
            folder.display()
        );
    }
    Ok(found.into_iter().map(block).collect())
}

impl Block {
    /// Whether it is one of a tree's many, which its entry says nothing about.
    pub fn is_discovered(&self) -> bool {
        self.entry.is_whole_tree()
    }

    /// Why it is only a spec, if the tree has no module for it.
    pub fn lacks_module(&self) -> Option<String> {
        let specs = self.shown_specs().join(", ");
        (self.entry.tree.is_some() && self.home.is_none()).then(|| format!("no module serves {specs}; an entry with `top`, `sources` and `registers` can name one"))
    }

    /// Its specs' paths, as reports show them.
    pub fn shown_specs(&self) -> Vec<String> {
        self.specs.iter().map(|spec| self.site.show(spec)).collect()
    }

    pub fn surface(&self) -> Result<&Surface> {
        let read = || Surface::read(&self.site, &self.specs, &self.library.listing.files);
        self.surface.get_or_init(read).as_ref().map_err(Error::clone)
    }

    /// The surface that is tested. Of specs that were merely found side by side, a register that
    /// the generated package lacks belongs to some other build of the block.
    pub(crate) fn served_surface(&self) -> Result<Surface> {
        let mut surface = self.surface()?.clone();
        surface
            .registers
            .retain(|register| !(register.unlisted && self.entry.registers.is_empty()));
        Ok(surface)
    }

    pub(crate) fn elaborated(&self) -> Result<&Elaborated> {
        self.elaborated.get_or_init(|| self.elaborate()).as_ref().map_err(Error::clone)
    }

    fn elaborate(&self) -> Result<Elaborated> {
        let (site, entry) = (&self.site, &self.entry);
        let (elaboration, choices) =
            Elaboration::of(site, entry, &self.library, &self.top, self.home.as_deref())?;
        let design = elaboration.design(site)?;
        let (mut signals, mut protected) = (BTreeMap::new(), Vec::new());
        if !(entry.protected.is_empty() && entry.guards.is_empty()) {
            let graph = elaboration.graph()?;
            for pattern in &entry.protected {
                let mut found = graph.find(site, "protected", pattern);
                // A wildcard means the flops that it matches, if there are any, and each of them once.
                if let Ok(found) = &mut found
                    && pattern.contains('*')
                    && found.iter().any(|(_, variables)| variables[0].role == Role::Flop)
                {
                    found.sort_by_key(|(name, variables)| {
                        (
                            variables[0].signal.clone(),
                            variables[0].part.bit,
                            *name != variables[0].signal,
                        )
                    });
                    found.dedup_by_key(|(_, variables)| {
                        (variables[0].signal.clone(), variables[0].part.bit)
                    });
                    found.retain(|(_, variables)| variables[0].role == Role::Flop);
                }
                let named = found.map_or_else(
                    |error| vec![(pattern.clone(), Err(error))],
                    |found| {
                        found.into_iter().map(|(name, variables)| (name, Ok(variables))).collect()
                    },
                );
                protected.extend(named.iter().map(|(name, _)| name.clone()));
                signals.extend(named);
            }
            for name in entry.guards.iter().flat_map(|guard| [&guard.error, &guard.action]) {
                let found = graph
                    .find(site, "guards", name)
                    .map(|found| found.into_iter().flat_map(|(_, variables)| variables).collect());
                signals.entry(name.clone()).or_insert(found);
            }
        }
        for flop in design.flops.iter().filter(|flop| flop.countermeasure.is_some()) {
            let named = protected.iter().any(|name| {
                signals[name].iter().flatten().any(|variable| {
                    variable.signal == flop.signal && variable.part.bit == flop.part.bit
                })
            });
            if !named {
                protected.push(flop.part.name.clone());
                signals.insert(flop.part.name.clone(), Ok(vec![flop.clone()]));
            }
        }
        Ok(Elaborated { elaboration, design, choices, signals, protected })
    }

    pub(crate) fn wiring(&self) -> Result<Wiring> {
        Wiring::of(&self.elaborated()?.design, &self.entry)
    }

    /// The choices that were made between two definitions of a module.
    pub fn choices(&self) -> &[String] {
        self.elaborated().map_or(&[], |elaborated| &elaborated.choices)
    }

    /// The version of Verilator that reads it.
    pub fn simulator(&self) -> Option<&str> {
        verilator::find().ok().map(|verilator| verilator.version.as_str())
    }

    /// `nets` can be forced too, beyond those that the entry names.
    fn harness(&self, wiring: &Wiring, nets: &[Variable]) -> Result<Harness<'_>> {
        let Elaborated { elaboration, design, signals, protected, .. } = self.elaborated()?;
        let nets_of = |names: Vec<&String>| {
            Vec::from_iter(
                names
                    .into_iter()
                    .flat_map(|name| signals[name].iter().flatten())
                    .filter(|variable| variable.role != Role::Flop)
                    .cloned(),
            )
        };
        let forceable = nets_of(
            protected.iter().chain(self.entry.guards.iter().map(|guard| &guard.error)).collect(),
        );
        Harness::new(
            elaboration,
            design,
            &wiring.clocks,
            &nets_of(signals.keys().collect()),
            &[&forceable, nets].concat(),
        )
    }

    /// Compiles the model, unless the cache has it.
    pub fn build(&self) -> Result<Setup> {
        self.build_with(&[])
    }

    pub(crate) fn build_with(&self, nets: &[Variable]) -> Result<Setup> {
        let (elaborated, wiring) = (self.elaborated()?, self.wiring()?);
        let surface = if self.entry.bus == Some(Protocol::None) {
            Surface::default()
        } else {
            self.served_surface()?
        };
        // These fail in a moment, and a model takes far longer.
        crate::map::Map::new(&surface, &wiring)?;
        let mut signals = elaborated.signals.clone();
        signals.insert(String::new(), Ok(nets.to_vec()));
        Ok(Setup {
            name: self.name.clone(),
            site: self.site.clone(),
            entry: self.entry.clone(),
            surface,
            design: elaborated.design.clone(),
            library: self.harness(&wiring, nets)?.build(&self.site)?,
            wiring,
            signals,
        })
    }

    /// Writes the harness, and the C++ that Verilator makes of the design, into an empty folder.
    pub fn write_harness(&self, folder: &Path) -> Result<()> {
        if std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
            bail!(
                "{} is not empty, and nothing in it is overwritten; name a new folder",
                folder.display()
            );
        }
        self.harness(&self.wiring()?, &[])?.write(&self.site, folder)
    }

    /// The three audits. They compile no model.
    pub fn audit(&self) -> Result<&Audit> {
        let run = || {
            let Elaborated { elaboration, design, .. } = self.elaborated()?;
            let (surface, alerts) = (self.surface()?, Wiring::alert_ports(design, &self.entry)?);
            let key = cache::digest((&alerts, audits::spec_digest(surface)));
            cache::memoise(&elaboration.derived(&format!("audit-{key}")), || {
                let graph = elaboration.graph()?;
                elaboration
                    .with_tree(|tree| Ok(Audit::of(&self.site, tree, &graph, surface, &alerts)))
            })
        };
        self.audit.get_or_init(run).as_ref().map_err(Error::clone)
    }

    fn allowance(&self, invariant: Invariant, subject: &str) -> Option<&crate::Allow> {
        self.entry
            .allow
            .iter()
            .find(|allow| allow.invariant == invariant && config::matches(&allow.subject, subject))
    }

    pub fn allows(&self, invariant: Invariant, subject: &str) -> bool {
        self.allowance(invariant, subject).is_some()
    }

    /// Applies the entry's `allow` to a test's outcome.
    pub fn accept(&self, test: &Test, mut outcome: Outcome) -> Outcome {
        let allowance = |subject: &str| {
            self.allowance(test.invariant, subject)
                .or_else(|| self.allowance(test.invariant, test.subject.as_ref()?))
        };
        if outcome.verdict == Verdict::Inconclusive
            && let Some(allow) = allowance(test.subject.as_deref().unwrap_or(&self.name))
        {
            return Outcome::skipped(format!("allowed: {}", allow.reason));
        }
        outcome.allowed += outcome
            .findings
            .extract_if(.., |finding| allowance(&finding.subject).is_some())
            .count();
        for finding in &mut outcome.findings {
            let entry = format!(
                "{{ invariant = \"{}\", subject = {}, reason = \"...\" }}",
                test.invariant,
                serde_json::json!(finding.subject)
            );
            finding.help = Some(format!("if this is meant, add to the entry's `allow`: {entry}"));
        }
        if outcome.verdict == Verdict::Violated && outcome.findings.is_empty() {
            (outcome.verdict, outcome.evidence) = (
                Verdict::Holds,
                Some(if test.is_audit() { Evidence::AllInputs } else { Evidence::Sampled }),
            );
        }
        if test.invariant == Invariant::Aliasing
            && let Ok(surface) = self.surface()
        {
            outcome.notes.extend(surface.disagreements.iter().cloned());
            outcome.notes.extend(self.choices().iter().cloned());
            outcome.exhibits.push(surface.exhibit());
        }
        outcome
    }
}
