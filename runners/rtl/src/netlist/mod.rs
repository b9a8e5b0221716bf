//! Elaborates a block with Verilator. Its JSON dump is the one model of the design.

mod design;
mod graph;
mod tree;
mod types;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::design::{Design, Leaf, Port, Variable};
pub(crate) use self::graph::{Graph, INSTANCE, Role, Trigger};
pub(crate) use self::tree::{Id, Node, Position, Tree};
pub(crate) use self::types::{Type, storage};
use crate::cache::{self, Folder, Inputs};
use crate::harness::Instantiation;
use crate::sources::{Library, Selection};
use crate::{Entry, Error, Result, Site, jobs, verilator};

/// A block that Verilator has accepted. What is derived from it is cached beside it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Elaboration {
    pub folder: PathBuf,
    /// Include folders, defines and files, for Verilator.
    pub arguments: Vec<String>,
    pub inputs: Inputs,
    pub instantiation: Instantiation,
    /// Each package, and its file.
    pub packages: Vec<(String, PathBuf)>,
}

/// The names in those of Verilator's errors that start with `complaint`.
fn named_after<'a>(log: &'a str, complaint: &'a str) -> impl Iterator<Item = &'a str> {
    log.split(complaint)
        .skip(1)
        .filter_map(|rest| rest.split('\'').nth(1))
        .map(|name| name.trim_start_matches('`'))
}

impl Elaboration {
    /// Elaborates `top`, unless none of its files has changed. Also returns the choices that were made.
    pub fn of(
        site: &Site,
        entry: &Entry,
        library: &Library,
        top: &str,
        home: Option<&Path>,
    ) -> Result<(Self, Vec<String>)> {
        let version = &verilator::find()?.version;
        let mut selection = Selection::new(library, site, &entry.prefer, top, home)?;
        let instantiation = Instantiation::new(top, entry, selection.interface_ports(top)?)?;
        for package in instantiation.needs() {
            selection.add_unit(package)?;
        }
        let probe = instantiation.probe();
        let key = cache::digest((
            version,
            verilator::COMMON_FLAGS,
            &probe,
            arguments(library, &selection),
            &site.root,
        ));
        let folder =
            Folder::lock(site.cache.join(format!("{}-{}", cache::file_name(top), &key[..16])))?;
        let stamp = folder.path.join("elaboration");
        if let Some(known) = cache::load::<Self>(&stamp)
            .filter(|known| known.inputs.unchanged() && known.folder == folder.path)
        {
            return Ok((known, selection.notes));
        }
        // All that was derived from the old sources goes.
        let derived = folder.path.join("derived");
        let _ = std::fs::remove_file(&stamp);
        let _ = std::fs::remove_dir_all(&derived);
        cache::write(&derived.join("probe.sv"), probe)?;
        loop {
            // Without constant folding the dump is the source as written, dead branches and all.
            let own = [
                "--json-only",
                "-fno-const-before-dfg",
                "--top-module",
                "leak_probe",
                "--prefix",
                "probe",
                "--Mdir",
                ".",
                "probe.sv",
            ]
            .map(str::to_owned);
            let Err(log) =
                verilator::run(&derived, &[arguments(library, &selection), own.into()].concat())?
            else {
                break;
            };
            if !supply(&mut selection, &log)? {
                return Err(explain(site, &log));
            }
        }
        let (dump, meta) = (derived.join("probe.tree.json"), derived.join("probe.tree.meta.json"));
        let files = jobs::deep(|| {
            jobs::heavy(|| {
                let tree = Tree::read(&dump, &meta)?;
                cache::store(&derived.join("tree"), &tree)?;
                Ok(tree.files)
            })
        })?;
        for scratch in [dump, meta] {
            std::fs::remove_file(&scratch).map_err(Error::io(&scratch))?;
        }
        let read = files.into_values().filter(|path| path.is_absolute()).chain(selection.read());
        let elaboration = Self {
            arguments: arguments(library, &selection),
            inputs: Inputs::of(read),
            packages: selection.packages(),
            instantiation,
            folder: folder.path.clone(),
        };
        let models = std::fs::read_dir(folder.path.join("models")).into_iter().flatten().flatten();
        for stale in models.map(|entry| entry.path()).filter(|path| *path != elaboration.models()) {
            let _ = std::fs::remove_dir_all(stale);
        }
        cache::store(&stamp, &elaboration)?;
        Ok((elaboration, selection.notes))
    }

    /// Where something that is derived from these sources is kept.
    pub fn derived(&self, name: &str) -> PathBuf {
        self.folder.join("derived").join(name)
    }

    /// Where the models of these very sources are kept.
    pub fn models(&self) -> PathBuf {
        self.folder.join("models").join(&cache::digest((&self.inputs, &self.arguments))[..16])
    }

    /// Runs an analysis of the syntax tree.
    pub fn with_tree<T: Send>(&self, analyse: impl Fn(&Tree) -> Result<T> + Sync) -> Result<T> {
        let path = self.derived("tree");
        jobs::deep(|| {
            analyse(&cache::load(&path).ok_or_else(|| {
                Error::new(format!("{} is damaged; delete its folder", path.display()))
            })?)
        })
    }

    pub fn graph(&self) -> Result<Graph> {
        cache::memoise(&self.derived("graph"), || self.with_tree(|tree| Ok(Graph::of(tree))))
    }

    pub fn design(&self, site: &Site) -> Result<Design> {
        cache::memoise(&self.derived("design"), || {
            self.with_tree(|tree| {
                let graph = cache::memoise(&self.derived("graph"), || Ok(Graph::of(tree)))?;
                Ok(Design::of(site, tree, &graph))
            })
        })
    }
}

fn arguments(library: &Library, selection: &Selection) -> Vec<String> {
    let folders = selection.include_dirs.iter().map(|folder| format!("-I{}", folder.display()));
    let defines = library.listing.defines.iter().map(|define| format!("-D{define}"));
    folders
        .chain(defines)
        .chain(selection.files.iter().map(|file| file.display().to_string()))
        .collect()
}

/// Adds what Verilator found missing, and tells whether there was any to add.
fn supply(selection: &mut Selection, log: &str) -> Result<bool> {
    let mut news = false;
    for name in named_after(log, "Cannot find include file:") {
        news |= selection.add_include(name, &selection.top_file.clone())?;
    }
    // One at a time: a macro's file often defines the others, and the errors after it are its echoes.
    if let Some(name) =
        named_after(log, "Define or directive not defined:").next().filter(|_| !news)
    {
        news |= selection.add_macro(name)?;
    }
    for name in named_after(log, "Cannot find file containing") {
        news |= selection.add_unit(name)?;
    }
    Ok(news)
}

fn explain(site: &Site, log: &str) -> Error {
    let mut error = verilator::explain(site, log);
    error.labels.retain(|label| label.location.file != "probe.sv");
    let hints = [
        ("Cannot find file containing", "add the file or folder that defines it to `sources`"),
        ("ackage not found", "add the file or folder that defines it to `sources`"),
        ("Cannot find include file", "add its folder to `include-dirs`"),
        ("Define or directive not defined", "add it to `defines`, or its file to `sources`"),
        ("Parameter not found", "correct its name in `parameters`"),
        ("Parameter without default", "give it a value in `parameters`"),
    ];
    if let Some((_, hint)) = hints.iter().find(|(complaint, _)| log.contains(complaint)) {
        error.message += &format!("\n{hint}");
    }
    error
}
