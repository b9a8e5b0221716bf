//! Finds the files that a top module needs, in an order that compiles.

mod list;
mod scan;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

pub(crate) use self::list::Listing;
use self::scan::{Need, Scan, Unit};
pub(crate) use self::scan::{tokens, without_comments};
use crate::error::bail;
use crate::spec::extension;
use crate::{Error, Result, Site, cache};

/// Folders that hold test benches, whose stand-ins never beat the real module.
const BENCH_FOLDERS: [&str; 9] =
    ["dv", "pre_dv", "tb", "fpv", "formal", "pre_sca", "pre_syn", "syn", "lint"];

/// Macros that are always defined: what is checked is what is synthesised.
pub(crate) const PREDEFINED: [&str; 2] = ["SYNTHESIS", "VERILATOR"];

/// How many leading parts two paths share.
pub(crate) fn closeness(a: &Path, b: &Path) -> usize {
    a.components().zip(b.components()).take_while(|(a, b)| a == b).count()
}

fn is_header(path: &Path) -> bool {
    matches!(extension(path).as_str(), "svh" | "vh")
}

/// An entry's files, scanned when first needed. The blocks of a tree share one.
pub(crate) struct Library {
    pub listing: Listing,
    index: OnceLock<Index>,
    /// Included files are scanned on demand: they may lie outside the listing.
    included: Mutex<HashMap<PathBuf, std::sync::Arc<Scan>>>,
}

#[derive(Default)]
struct Index {
    scans: HashMap<PathBuf, std::sync::Arc<Scan>>,
    units: HashMap<String, Vec<(Unit, PathBuf)>>,
    macros: HashMap<String, Vec<PathBuf>>,
}

fn scan_file(path: &Path) -> std::sync::Arc<Scan> {
    // Verilator reports a file that cannot be read, if the block needs it.
    scan::scan(&cache::read_text(path).unwrap_or_default()).into()
}

impl Library {
    pub fn new(listing: Listing) -> Self {
        Self { listing, index: OnceLock::new(), included: Mutex::default() }
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            let hdl = |path: &&PathBuf| {
                is_header(path)
                    || matches!(extension(path).as_str(), "sv" | "v")
                    || self.listing.named.contains(path)
            };
            for path in self.listing.files.iter().filter(hdl) {
                let scan = scan_file(path);
                for (unit, name) in &scan.units {
                    let homes = index.units.entry(name.clone()).or_default();
                    if !homes.iter().any(|(_, home)| home == path) {
                        homes.push((*unit, path.clone()));
                    }
                }
                for name in &scan.macros {
                    index.macros.entry(name.clone()).or_default().push(path.clone());
                }
                index.scans.insert(path.clone(), scan);
            }
            index
        })
    }

    fn scan(&self, path: &Path) -> std::sync::Arc<Scan> {
        self.index().scans.get(path).cloned().unwrap_or_else(|| {
            let mut included = self.included.lock().expect("scanning does not panic");
            included.entry(path.to_owned()).or_insert_with(|| scan_file(path)).clone()
        })
    }

    /// The files that define a module, interface or package.
    pub fn homes(&self, name: &str) -> impl Iterator<Item = &PathBuf> {
        self.index().units.get(name).into_iter().flatten().map(|(_, path)| path)
    }

    /// The nearest module, from `name` up through those that instantiate it, that sits on a bus.
    pub fn bus_module_above(&self, name: &str, near: &Path) -> Option<(String, PathBuf)> {
        let mut level = vec![(
            name.to_owned(),
            self.homes(name).max_by_key(|path| closeness(path, near))?.clone(),
        )];
        for _ in 0..4 {
            level.sort_by_key(|(_, path)| (Reverse(closeness(path, near)), path.clone()));
            if let Some(found) =
                level.iter().find(|(name, path)| self.scan(path).on_bus.contains(name))
            {
                return Some(found.clone());
            }
            let inner = |name: &str| level.iter().any(|(child, _)| child == name);
            let parents = self.index().scans.iter().filter(|(path, scan)| {
                !in_bench(path, near)
                    && scan.uses.iter().any(|used| used.need == Need::Instance && inner(&used.name))
            });
            level = parents
                .flat_map(|(path, scan)| {
                    scan.units.iter().map(|(_, name)| (name.clone(), path.clone()))
                })
                .collect();
        }
        None
    }
}

/// Whether `path` lies in a test bench's folder that `near` does not.
fn in_bench(path: &Path, near: &Path) -> bool {
    let mut own = path.components().skip(closeness(path, near));
    own.any(|part| BENCH_FOLDERS.iter().any(|folder| part.as_os_str() == *folder))
}

/// The files of one block. It grows as needs are found.
pub(crate) struct Selection<'a> {
    library: &'a Library,
    site: &'a Site,
    prefer: Vec<PathBuf>,
    /// Whether two definitions of a module that nothing tells apart are an error.
    strict: bool,
    pub top_file: PathBuf,
    visited: HashSet<PathBuf>,
    chosen: HashMap<String, PathBuf>,
    /// Packages come before their users.
    pub files: Vec<PathBuf>,
    pub include_dirs: Vec<PathBuf>,
    /// Each choice between definitions.
    pub notes: Vec<String>,
}

impl<'a> Selection<'a> {
    /// Selects `top`, from `home` if that is known, and all that it needs.
    pub fn new(
        library: &'a Library,
        site: &'a Site,
        prefer: &[PathBuf],
        top: &str,
        home: Option<&Path>,
    ) -> Result<Self> {
        let mut selection = Self {
            library,
            site,
            prefer: prefer
                .iter()
                .map(|path| site.resolve("prefer", path))
                .collect::<Result<_>>()?,
            strict: home.is_none(),
            top_file: home.unwrap_or(&site.folder).to_owned(),
            visited: HashSet::new(),
            chosen: home.map(|home| (top.to_owned(), home.to_owned())).into_iter().collect(),
            files: Vec::new(),
            include_dirs: library.listing.include_dirs.clone(),
            notes: Vec::new(),
        };
        let Some(top_file) = selection.choose(top)? else {
            let units =
                library.index().units.iter().filter(|(_, homes)| homes[0].0 == Unit::Module);
            let mut modules: Vec<_> = units.map(|(name, _)| name.as_str()).collect();
            modules.sort_unstable();
            return Err(Error::unknown("top", "module in `sources`", top, modules));
        };
        selection.top_file = top_file.clone();
        // A file that is named, and defines no unit, is there for its macros or types.
        for path in &library.listing.named {
            if library.scan(path).units.is_empty()
                && (is_header(path) || !library.scan(path).macros.is_empty())
            {
                selection.visit(path, true)?;
            }
        }
        selection.visit(&top_file, true)?;
        Ok(selection)
    }

    /// Adds the file that defines a unit, and tells whether that was news.
    pub fn add_unit(&mut self, name: &str) -> Result<bool> {
        let before = self.files.len();
        if let Some(path) = self.choose(name)? {
            self.visit(&path, true)?;
        }
        Ok(self.files.len() > before)
    }

    /// Puts the file that defines a macro first, and tells whether that was news.
    pub fn add_macro(&mut self, name: &str) -> Result<bool> {
        let homes = self.library.index().macros.get(name).into_iter().flatten();
        let Some(path) = homes.min_by_key(|path| (self.rank(path), !is_header(path))).cloned()
        else {
            return Ok(false);
        };
        if self.files.first() == Some(&path) {
            return Ok(false);
        }
        self.visit(&path, false)?;
        self.files.retain(|other| *other != path);
        self.files.insert(0, path);
        Ok(true)
    }

    /// Adds the folder of an included file, and tells whether that was news.
    pub fn add_include(&mut self, name: &str, from: &Path) -> Result<bool> {
        let beside = from.parent().into_iter().map(Path::to_owned);
        let mut known = self.include_dirs.iter().cloned().chain(beside);
        let folder = known.find(|folder| folder.join(name).is_file()).or_else(|| {
            let homes = self.library.listing.files.iter().filter(|path| path.ends_with(name));
            let home = homes.min_by_key(|path| self.rank(path))?;
            home.ancestors().nth(Path::new(name).components().count()).map(Path::to_owned)
        });
        let Some(folder) = folder else { return Ok(false) };
        let news = !self.include_dirs.contains(&folder);
        self.include_dirs.extend(news.then(|| folder.clone()));
        self.visit(&folder.join(name), false)?;
        Ok(news)
    }

    /// The top's ports that are interfaces, as (interface, port).
    pub fn interface_ports(&self, top: &str) -> Result<Vec<(String, String)>> {
        let is_interface = |name: &str| {
            self.library.index().units.get(name).is_some_and(|homes| homes[0].0 == Unit::Interface)
        };
        Ok(scan::interface_ports(&cache::read_text(&self.top_file)?, top, is_interface))
    }

    /// The packages that were chosen, each with its file.
    pub fn packages(&self) -> Vec<(String, PathBuf)> {
        self.chosen
            .iter()
            .filter(|(name, _)| self.is(name, true))
            .map(|(name, path)| (name.clone(), path.clone()))
            .collect()
    }

    /// Every file that is compiled or included.
    pub fn read(&self) -> impl Iterator<Item = PathBuf> {
        self.visited.iter().cloned()
    }

    fn visit(&mut self, path: &Path, compiled: bool) -> Result<()> {
        if !self.visited.insert(path.to_owned()) {
            return Ok(());
        }
        let scan = self.library.scan(path);
        for (_, name) in &scan.units {
            self.chosen.entry(name.clone()).or_insert_with(|| path.to_owned());
        }
        let live: Vec<_> = scan
            .uses
            .iter()
            .filter(|used| used.conditions.iter().all(|(name, wanted)| self.may_be(name, *wanted)))
            .collect();
        for used in &live {
            match used.need {
                Need::Include => self.add_include(&used.name, path)?,
                Need::Package if self.is(&used.name, true) => self.add_unit(&used.name)?,
                _ => false,
            };
        }
        if compiled {
            self.files.push(path.to_owned());
        }
        for used in &live {
            if used.need == Need::Instance && self.is(&used.name, false) {
                self.add_unit(&used.name)?;
            }
        }
        Ok(())
    }

    fn is(&self, name: &str, package: bool) -> bool {
        self.library
            .index()
            .units
            .get(name)
            .is_some_and(|homes| homes.iter().any(|(unit, _)| (*unit == Unit::Package) == package))
    }

    /// Whether a macro may be defined, or undefined. One that some file defines may be either.
    fn may_be(&self, name: &str, defined: bool) -> bool {
        let given = self
            .library
            .listing
            .defines
            .iter()
            .any(|define| define.split('=').next() == Some(name));
        if given || PREDEFINED.contains(&name) {
            defined
        } else {
            !defined || self.library.index().macros.contains_key(name)
        }
    }

    /// Orders the candidates for a name, best first.
    fn rank(&self, path: &Path) -> impl Ord + use<> {
        let preferred =
            self.prefer.iter().position(|prefer| path.starts_with(prefer)).unwrap_or(usize::MAX);
        // Of a cell's implementations, only the generic one simulates without a vendor's library.
        let generic = path
            .components()
            .skip(closeness(path, &self.top_file))
            .any(|part| part.as_os_str().to_string_lossy().contains("generic"));
        let named = self.library.listing.named.iter().any(|named| named == path);
        (
            preferred,
            !named,
            in_bench(path, &self.top_file),
            Reverse(closeness(path, &self.top_file)),
            !generic,
        )
    }

    fn choose(&mut self, name: &str) -> Result<Option<PathBuf>> {
        if let Some(path) = self.chosen.get(name) {
            return Ok(Some(path.clone()));
        }
        let mut homes: Vec<_> = self.library.homes(name).collect();
        // Between equals, stay beside what is already chosen: one chip's packages belong together.
        let company = |path: &Path| self.chosen.values().map(|other| closeness(path, other)).max();
        // In a tree, a file that bears the module's name beats a vendor's variant beside it.
        let is_variant =
            |path: &Path| !self.strict && path.file_stem().is_none_or(|stem| stem != name);
        homes
            .sort_by_cached_key(|path| (self.rank(path), is_variant(path), Reverse(company(path))));
        let Some((&best, rivals)) = homes.split_first() else { return Ok(None) };
        if let Some(rival) =
            rivals.iter().find(|rival| cache::file_digest(rival) != cache::file_digest(best))
        {
            let (first, second) = (self.site.show(best), self.site.show(rival));
            if self.strict && self.is(name, false) && self.rank(best) == self.rank(rival) {
                bail!(
                    "module `{name}` is defined twice, in {first} and in {second}; name the file to use in `prefer`"
                );
            }
            if !self.prefer.iter().any(|prefer| best.starts_with(prefer)) {
                self.notes.push(format!("`{name}` is defined twice: {first} is used, and not {second}; `prefer` overrides that"));
            }
        }
        self.chosen.insert(name.to_owned(), best.clone());
        Ok(Some(best.clone()))
    }
}
