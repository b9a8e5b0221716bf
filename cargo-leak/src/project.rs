//! The workspace or bare folder that is being checked.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use wildmatch::WildMatch;

use crate::cargo::{Cargo, Flags, Member, Workspace};
use crate::config::{self, Config, Sections};

pub struct Project {
    /// What reported paths are relative to.
    pub root: PathBuf,
    /// `target/leak`, the only folder that a run writes to.
    pub output: PathBuf,
    /// Empty in a folder that has only a `leak.toml`.
    pub members: Vec<Member>,
    /// The root's first.
    pub configs: Vec<Config>,
}

impl Project {
    /// The project around the current folder, or of `--manifest-path`.
    pub fn find(cargo: &Cargo) -> Result<Self> {
        let flags = &cargo.flags;
        let Workspace { root, target, members } = match bare_folder(flags)? {
            Some(root) => Workspace { target: root.join("target"), root, members: Vec::new() },
            None => cargo.workspace()?,
        };
        for spec in &flags.package {
            if !members.iter().any(|member| names(spec, member)) {
                let nearest = leak_check::nearest(spec, members.iter().map(|m| m.name.as_str()));
                let hint = nearest.map(|name| format!("; did you mean `{name}`?"));
                bail!("the workspace has no package `{spec}`{}", hint.unwrap_or_default());
            }
        }
        ensure!(flags.workspace || flags.exclude.is_empty(), "`--exclude` needs `--workspace`");
        let others = members.iter().map(|member| &member.folder).filter(|folder| **folder != root);
        let configs =
            std::iter::once(&root).chain(others).map(|folder| Config::read(folder, &root));
        let configs = configs.filter_map(Result::transpose).collect::<Result<_>>()?;
        let target = flags.target_dir.as_deref().map_or(Ok(target), std::path::absolute)?;
        Ok(Self { output: target.join("leak"), root, members, configs })
    }

    /// The members that Cargo's flags select.
    pub fn selected<'a>(&'a self, flags: &'a Flags) -> impl Iterator<Item = &'a Member> {
        self.members.iter().filter(|member| {
            let any = |specs: &[String]| specs.iter().any(|spec| names(spec, member));
            match (flags.workspace, flags.package.as_slice()) {
                (true, _) => !any(&flags.exclude),
                (false, []) => member.default,
                (false, specs) => any(specs),
            }
        })
    }

    /// The files whose own checks are selected: the selected members', and the root's unless `-p`
    /// leaves it out.
    pub fn selected_configs<'a>(&'a self, flags: &'a Flags) -> impl Iterator<Item = &'a Config> {
        self.configs.iter().filter(|config| {
            (config.folder == self.root && (flags.workspace || flags.package.is_empty()))
                || self.selected(flags).any(|member| member.folder == config.folder)
        })
    }

    /// The first answer from the `leak.toml` in `folder`, then from the root's.
    pub fn setting<'a, T>(
        &'a self,
        folder: &Path,
        read: impl Fn(&'a Sections) -> Option<T>,
    ) -> Option<(T, &'a Config)> {
        [folder, &self.root].into_iter().find_map(|folder| {
            let config = self.configs.iter().find(|config| config.folder == folder)?;
            Some((read(&config.sections)?, config))
        })
    }
}

/// The nearest folder with a `leak.toml`, unless a `Cargo.toml` is as near.
fn bare_folder(flags: &Flags) -> Result<Option<PathBuf>> {
    if let Some(manifest) = &flags.manifest_path {
        let manifest =
            manifest.canonicalize().ok().filter(|path| path.ends_with(config::FILE_NAME));
        let folder = manifest.as_deref().and_then(Path::parent);
        return Ok(folder.filter(|folder| !folder.join("Cargo.toml").exists()).map(Into::into));
    }
    let current = env::current_dir().context("cannot read the current folder")?;
    let folder = nearest(&current).with_context(|| {
        format!(
            "no `Cargo.toml` or `leak.toml` in `{}`, or in a folder above it",
            current.display()
        )
    })?;
    Ok((!folder.join("Cargo.toml").exists()).then(|| folder.into()))
}

/// The nearest folder, from this one up, that has a `Cargo.toml` or a `leak.toml`.
pub fn nearest(folder: &Path) -> Option<&Path> {
    let files = ["Cargo.toml", config::FILE_NAME];
    folder.ancestors().find(|folder| files.iter().any(|file| folder.join(file).exists()))
}

/// The top of the Git repository that a folder is in.
pub fn repository(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(".git").exists())
}

/// Where a folder lies within its Git repository, such as `crypto/`. Empty at the top.
pub fn prefix(folder: &Path) -> String {
    let within = repository(folder).and_then(|repository| folder.strip_prefix(repository).ok());
    within.into_iter().flatten().map(|part| format!("{}/", part.display())).collect()
}

/// Whether a package specification (`NAME`, `NAME@VERSION`, a glob or an id) names this member.
fn names(spec: &str, member: &Member) -> bool {
    let (name, version) = spec.split_once('@').unwrap_or((spec, ""));
    spec == member.id
        || WildMatch::new(name).matches(&member.name) && member.version.starts_with(version)
}
