//! Expands `sources`: files, folders, and `.f` or `.vf` lists.

use std::path::{Path, PathBuf};

use crate::error::bail;
use crate::spec::extension;
use crate::{Entry, Error, Result, Site, cache};

/// Lists may name lists, to this depth.
const MAX_DEPTH: u32 = 16;

/// Every file that an entry makes available.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    /// All kinds of file, specs included, in a fixed order.
    pub files: Vec<PathBuf>,
    /// Those that were named one by one, in their order.
    pub named: Vec<PathBuf>,
    pub include_dirs: Vec<PathBuf>,
    pub defines: Vec<String>,
}

impl Listing {
    pub fn of(site: &Site, entry: &Entry) -> Result<Self> {
        let mut listing = Self { defines: entry.defines.spelt(), ..Self::default() };
        for folder in &entry.include_dirs {
            listing.include_dirs.push(site.resolve("include-dirs", folder)?);
        }
        let tree = entry.tree.iter().map(|path| ("tree", path));
        let sources = entry.sources.iter().map(|path| ("sources", path));
        for (key, path) in tree.chain(sources) {
            listing.add(site, site.resolve(key, path)?, 0)?;
        }
        for path in &entry.prefer {
            listing.add(site, site.resolve("prefer", path)?, 0)?;
        }
        let mut seen = std::collections::HashSet::new();
        listing.files.retain(|path| seen.insert(path.clone()));
        Ok(listing)
    }

    fn add(&mut self, site: &Site, path: PathBuf, depth: u32) -> Result<()> {
        if path.is_dir() {
            let searched = |entry: &walkdir::DirEntry| {
                let hidden =
                    entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
                // Builds hold copies of sources, and harnesses.
                let built = entry.depth() > 0
                    && (entry.path() == site.cache || entry.path() == site.folder.join("target"));
                !hidden && !built
            };
            // A dangling or circular link is no source.
            let found = walkdir::WalkDir::new(&path)
                .follow_links(true)
                .sort_by_file_name()
                .into_iter()
                .filter_entry(searched)
                .flatten();
            self.files.extend(
                found.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path),
            );
        } else if matches!(extension(&path).as_str(), "f" | "vf") {
            if depth == MAX_DEPTH {
                bail!(
                    "{}: file lists nest more than {MAX_DEPTH} deep; does one name itself?",
                    site.show(&path)
                );
            }
            self.add_list(site, &path, depth + 1)?;
        } else {
            self.named.push(path.clone());
            self.files.push(path);
        }
        Ok(())
    }

    fn add_list(&mut self, site: &Site, list: &Path, depth: u32) -> Result<()> {
        for (line, number) in cache::read_text(list)?.lines().zip(1..) {
            let fault = |message: String| Error::at(&site.locate(list, number, 0), message);
            let line = format!(" {}", line.replace('\t', " "));
            let line = line
                .split(" //")
                .next()
                .and_then(|line| line.split(" #").next())
                .unwrap_or_default()
                .trim();
            let find = |word: &str| {
                let word = shellexpand::env(
                    &word
                        .replace("$(", "${")
                        .replace(')', if word.contains("$(") { "}" } else { ")" }),
                )
                .map(|word| word.into_owned())
                .map_err(|error| {
                    fault(format!("the environment variable {} is not set", error.var_name))
                })?;
                // Tools disagree on what a list's paths are relative to, so both are tried.
                let bases = [list.parent().unwrap_or(list), &site.folder];
                let found =
                    bases.iter().find_map(|base| site.resolve("sources", &base.join(&word)).ok());
                found.ok_or_else(|| fault(format!("{word} does not exist")))
            };
            // A line is one path, spaces and all, if there is such a file.
            let whole = !line.is_empty() && find(line).is_ok();
            let words = if whole { Some(vec![line.to_owned()]) } else { shlex::split(line) };
            for word in words.ok_or_else(|| fault("a quote is never closed".into()))? {
                if let Some(folders) = word.strip_prefix("+incdir+").or(word.strip_prefix("-I")) {
                    // Simulators pass over an include folder that does not exist.
                    self.include_dirs.extend(
                        folders
                            .split('+')
                            .filter(|folder| !folder.is_empty())
                            .filter_map(|folder| find(folder).ok()),
                    );
                } else if let Some(defines) =
                    word.strip_prefix("+define+").or(word.strip_prefix("-D"))
                {
                    self.defines.extend(
                        defines.split('+').filter(|define| !define.is_empty()).map(str::to_owned),
                    );
                } else if !word.starts_with(['-', '+']) {
                    // This takes the operands of -f, -F, -v and -y too.
                    self.add(site, find(&word)?, depth)?;
                }
            }
        }
        Ok(())
    }
}
