//! Source files as reports name them, so that no report has a path of one machine.

use std::path::{Component, Path, PathBuf};

use leak_check::Location;
use rustc_hash::FxHashMap;

pub(super) struct Sources {
    pub workspace: PathBuf,
    /// Each file's location, and whether it is the standard library's.
    known: FxHashMap<String, (Location, bool)>,
}

/// A path without `.` and `..`, as `#[path]` and `include!` leave them.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        if component != Component::ParentDir || !tidy.pop() {
            tidy.push(component);
        }
    }
    tidy
}

/// `CRATE-VERSION` for the package in a folder.
fn package_in(folder: &Path) -> Option<String> {
    let read = |folder: &Path| {
        std::fs::read_to_string(folder.join("Cargo.toml")).ok()?.parse::<toml::Table>().ok()
    };
    let manifest = read(folder)?;
    let package = manifest.get("package")?;
    let inherited = || {
        folder.ancestors().find_map(|root| {
            Some(read(root)?.get("workspace")?.get("package")?.get("version")?.as_str()?.to_owned())
        })
    };
    let version = package
        .get("version")
        .and_then(|version| version.as_str().map(str::to_owned).or_else(inherited));
    Some(format!("{}-{}", package.get("name")?.as_str()?, version.as_deref().unwrap_or("0.0.0")))
}

impl Sources {
    pub fn new(workspace: &Path) -> Self {
        Self { workspace: workspace.into(), known: FxHashMap::default() }
    }

    pub fn locate(&mut self, file: &str, line: u32, column: u32) -> (Location, bool) {
        if !self.known.contains_key(file) {
            self.known.insert(file.into(), self.classify(file));
        }
        let (location, standard) = &self.known[file];
        (Location { line, column, ..location.clone() }, *standard)
    }

    fn classify(&self, file: &str) -> (Location, bool) {
        let path = tidy(&self.workspace.join(file));
        let text = path.to_string_lossy().into_owned();
        let after = |marker| text.split_once(marker).map(|(_, rest)| rest);
        let below_first = |rest: &'_ str| rest.split_once('/').map(|(_, rest)| rest.to_owned());
        let standard = text.strip_prefix("/rustc/").and_then(below_first).or_else(|| {
            text.strip_prefix("/rust/deps/")
                .or_else(|| after("/lib/rustlib/src/rust/"))
                .map(str::to_owned)
        });
        if let Some(file) = standard {
            return (Location { file, line: 0, column: 0, path: None }, true);
        }
        let file =
            after("/registry/src/").and_then(below_first).unwrap_or_else(|| self.name(&path));
        (Location { file, line: 0, column: 0, path: Some(path) }, false)
    }

    fn name(&self, path: &Path) -> String {
        let root = path.ancestors().find(|folder| folder.join("Cargo.toml").is_file());
        let is_dependency = |root: &&Path| {
            !root.starts_with(&self.workspace) || root.join(".cargo-checksum.json").is_file()
        };
        let in_dependency = root.filter(is_dependency).and_then(|root| {
            Some(Path::new(&package_in(root)?).join(path.strip_prefix(root).ok()?))
        });
        let shown = in_dependency.as_deref().or(path.strip_prefix(&self.workspace).ok());
        shown.or(path.file_name().map(Path::new)).unwrap_or(path).to_string_lossy().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_named_without_this_machines_folders() {
        let package = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut sources = Sources::new(&package.with_file_name("check"));
        for (file, shown, standard) in [
            ("src/a/../lib.rs".into(), "src/lib.rs".into(), false),
            (
                "/home/a/.cargo/registry/src/index-1/des-0.9.0/src/utils.rs".into(),
                "des-0.9.0/src/utils.rs".into(),
                false,
            ),
            (
                "/rustc/0123abcd/library/core/src/cmp.rs".into(),
                "library/core/src/cmp.rs".into(),
                true,
            ),
            (
                format!("{}/src/lib.rs", package.display()),
                format!("leak-machine-{}/src/lib.rs", env!("CARGO_PKG_VERSION")),
                false,
            ),
        ] {
            let (location, is_standard) = sources.locate(&file, 1, 1);
            assert_eq!((location.file, is_standard), (shown, standard));
        }
    }
}
