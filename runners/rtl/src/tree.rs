//! Finds the IP blocks under a folder: each register spec, and the module that serves it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::sources::{Library, closeness, tokens};
use crate::{cache, jobs, spec};

/// A block as the tree shows it.
pub(crate) struct Found {
    /// The top's name, qualified where the tree has several.
    pub name: String,
    pub top: String,
    /// The top's file. Absent for a spec that no module serves.
    pub home: Option<PathBuf>,
    pub specs: Vec<PathBuf>,
}

/// The last address map that a SystemRDL file defines.
fn address_map(path: &Path) -> Option<String> {
    let text = cache::read_text(path).ok()?;
    let tokens: Vec<_> = tokens(&text).collect();
    tokens
        .windows(3)
        .rfind(|words| words[0] == "addrmap" && words[2] != ";" && words[1] != "{")
        .map(|words| words[1].to_owned())
}

/// The module that serves the spec called `name`, and its file.
fn top(library: &Library, name: &str, spec: &Path) -> Option<(String, PathBuf)> {
    if spec::extension(spec) == "hjson" {
        // Reading every source is slow, and blocks are nearly always named after their spec.
        let file = format!("{name}.sv");
        let beside = library
            .listing
            .files
            .iter()
            .filter(|path| path.file_name().is_some_and(|own| *own == *file));
        if let Some(home) = beside.max_by_key(|path| closeness(path, spec)) {
            return Some((name.to_owned(), home.clone()));
        }
    }
    let stem = ["_regs", "_reg", "_csr", "_map"]
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix))
        .unwrap_or(name);
    let file = spec.file_stem()?.to_str()?;
    let names = [stem, name, file, &format!("{stem}_top"), &format!("{stem}_reg_top")];
    // A module that merely shares a name, far from the spec, belongs to another block.
    let candidates = names.iter().filter_map(|name| library.bus_module_above(name, spec));
    candidates.min_by_key(|(_, home)| std::cmp::Reverse(closeness(home, spec)))
}

pub(crate) fn blocks(library: &Library) -> Vec<Found> {
    let files = &library.listing.files;
    let specs: Vec<_> = files
        .iter()
        .filter(|path| matches!(spec::extension(path).as_str(), "hjson" | "rdl"))
        .collect();
    let names = jobs::each(&specs, |path| {
        if spec::extension(path) == "rdl" { address_map(path) } else { spec::describes_block(path) }
    });
    let mut named: Vec<_> =
        specs.into_iter().zip(names).filter_map(|(path, name)| Some((path, name?))).collect();
    named.sort_by_key(|(path, _)| spec::extension(path));
    let mut blocks: Vec<Found> = Vec::new();
    for (path, name) in named {
        let twin =
            |block: &&mut Found| block.top == name && block.specs[0].parent() == path.parent();
        if let Some(block) = blocks.iter_mut().find(twin) {
            block.specs.push(path.clone());
            continue;
        }
        let (top, home) =
            top(library, &name, path).map_or((name, None), |(top, home)| (top, Some(home)));
        blocks.push(Found { name: top.clone(), top, home, specs: vec![path.clone()] });
    }
    let mut namesakes = HashMap::<_, Vec<_>>::new();
    blocks.iter().for_each(|block| {
        namesakes.entry(block.top.clone()).or_default().push(block.specs[0].clone())
    });
    for block in &mut blocks {
        let others = namesakes[&block.top].iter().filter(|other| **other != block.specs[0]);
        let shared = others.map(|other| closeness(other, &block.specs[0])).max();
        if let Some(part) = shared.and_then(|shared| block.specs[0].components().nth(shared)) {
            block.name = format!("{}@{}", block.top, part.as_os_str().to_string_lossy());
        }
    }
    blocks.sort_by(|a, b| a.name.cmp(&b.name));
    blocks
}
