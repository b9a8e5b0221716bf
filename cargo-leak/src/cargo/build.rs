//! Builds test binaries as the code ships, with the debug information that findings need.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Artifact, Message, TargetKind};
use serde::{Deserialize, Serialize};

use super::{Cargo, OptLevel, Target, Targets};
use crate::record;

/// For rustc alone: a profile's `debug` would also make `cc` keep frame pointers.
const DEBUG_FLAGS: [&str; 3] = ["-Cdebuginfo=limited", "-Cstrip=none", "-Csplit-debuginfo=off"];

pub struct Request<'a> {
    /// The target folder. Cargo keeps profiles, opt-levels and feature sets apart within it, so
    /// they share their build scripts and procedural macros.
    pub folder: &'a Path,
    pub profile: &'a str,
    /// Overrides the profile's, and each package's.
    pub opt_level: Option<OptLevel>,
    pub targets: &'a Targets,
}

#[derive(Serialize, Deserialize)]
pub struct Build {
    pub binaries: Vec<Binary>,
    /// Where the binaries find their shared libraries.
    pub library_path: Vec<PathBuf>,
    /// The opt-level of every crate, if they have the same.
    pub uniform_level: Option<OptLevel>,
}

#[derive(Serialize, Deserialize)]
pub struct Binary {
    pub path: PathBuf,
    pub manifest: PathBuf,
    pub target: Target,
    pub features: Vec<String>,
    pub opt_level: String,
}

/// Cargo takes rustc's flags from the first of these that has any. Ours go after the user's.
#[derive(Clone, Copy, PartialEq)]
enum FlagSource {
    EncodedVariable,
    Variable,
    TargetTable,
    BuildTable,
}

impl Cargo {
    pub fn build(&self, request: &Request) -> Result<Build> {
        let question = (request.folder, request.profile, request.opt_level, request.targets);
        self.remembered(&format!("{question:?} {:?}", self.flags), || self.build_now(request))
    }

    fn build_now(&self, request: &Request) -> Result<Build> {
        let config = cargo_config2::Config::load().context("cannot read Cargo's configuration")?;
        let target = self.target(&config)?;
        let own = config.rustflags(target.as_str())?;
        let source = if env::var_os("CARGO_ENCODED_RUSTFLAGS").is_some() {
            FlagSource::EncodedVariable
        } else if env::var_os("RUSTFLAGS").is_some() {
            FlagSource::Variable
        } else if own != config.build.rustflags
            || self.flags.config.iter().any(|c| c.starts_with("target.") && c.contains("rustflags"))
        {
            FlagSource::TargetTable
        } else {
            FlagSource::BuildTable
        };
        let mut build = self.run_build(request, &config, &target, source)?;
        if source == FlagSource::BuildTable
            && !build.binaries.iter().all(|binary| record::has_debug_info(&binary.path))
        {
            // A `[target]` table in a file that `include` or `--config` names won over `[build]`.
            build = self.run_build(request, &config, &target, FlagSource::TargetTable)?;
        }
        let own = own.map(|own| own.flags).unwrap_or_default();
        if own.iter().any(|flag| flag.contains("prefer-dynamic")) {
            let mut rustc = Command::from(config.rustc());
            let output = rustc.args(["--print=target-libdir", "--target", &target]).output()?;
            build.library_path.push(String::from_utf8(output.stdout)?.trim_end().into());
        }
        let forced = own.iter().rev().find_map(|flag| match flag.as_str() {
            "-O" => "3".parse().ok(),
            _ => flag.split_once("opt-level=")?.1.parse().ok(),
        });
        if let Some(level) = request.opt_level.or(forced) {
            build.uniform_level = Some(level);
            build.binaries.iter_mut().for_each(|binary| binary.opt_level = level.to_string());
        }
        Ok(build)
    }

    /// Naming a target keeps our flags from build scripts and procedural macros. A project that is
    /// set up for another architecture is checked on the host.
    fn target(&self, config: &cargo_config2::Config) -> Result<String> {
        let checkable = |tuple: &&str| tuple.starts_with("x86_64-") && tuple.contains("-linux-");
        if let Some(tuple) = self.flags.target.as_deref().filter(|tuple| *tuple != "host-tuple") {
            ensure!(checkable(&tuple), "code checks need an x86-64 Linux target, not `{tuple}`");
            return Ok(tuple.into());
        }
        let configured = config.build.target.iter().flatten().map(|target| target.triple());
        Ok(match configured.into_iter().find(checkable) {
            Some(tuple) => tuple.into(),
            None => config.host_triple()?.into(),
        })
    }

    /// The user's own `rustc-wrapper`.
    #[cfg(engine)]
    fn wrapper(&self, config: &cargo_config2::Config) -> Option<PathBuf> {
        let from_flag = self.flags.config.iter().rev().find_map(|setting| {
            let text = std::fs::read_to_string(setting).unwrap_or_else(|_| setting.clone());
            Some(
                text.parse::<toml::Table>()
                    .ok()?
                    .get("build")?
                    .get("rustc-wrapper")?
                    .as_str()?
                    .to_owned(),
            )
        });
        let from_flag = from_flag.and_then(|path| {
            if path.contains('/') { std::path::absolute(path).ok() } else { Some(path.into()) }
        });
        env::var_os("RUSTC_WRAPPER")
            .map(PathBuf::from)
            .or(from_flag)
            .or(config.build.rustc_wrapper.clone())
    }

    fn run_build(
        &self,
        request: &Request,
        config: &cargo_config2::Config,
        target: &str,
        source: FlagSource,
    ) -> Result<Build> {
        let mut command = self.command("test");
        command.args(["--no-run", "--message-format=json-render-diagnostics", "--target", target]);
        command.args(["--profile", request.profile]).arg("--target-dir").arg(request.folder);
        command.args(self.flags.build(request.targets).0);
        #[cfg(engine)]
        super::link_map::request(&mut command, self.wrapper(config).as_deref())?;
        let mut flags = DEBUG_FLAGS.map(String::from).to_vec();
        if let Some(level) = request.opt_level {
            // The profile's value reaches C code; the flag wins over each package's override.
            let profile = toml::Value::from(request.profile);
            command.arg(format!("--config=profile.{profile}.opt-level={}", level.toml()));
            flags.push(format!("-Copt-level={level}"));
        }
        let mut append = |name: &str, separator: &str| {
            let own = env::var(name).ok().filter(|own| !own.is_empty());
            command.env(name, Vec::from_iter(own.into_iter().chain(flags.clone())).join(separator));
        };
        match source {
            FlagSource::EncodedVariable => append("CARGO_ENCODED_RUSTFLAGS", "\x1f"),
            FlagSource::Variable => append("RUSTFLAGS", " "),
            FlagSource::BuildTable => append("CARGO_BUILD_RUSTFLAGS", " "),
            FlagSource::TargetTable => {
                // Cargo joins the matching tables in the order of their keys, and this sorts late.
                let flags = toml::Value::from(flags);
                command.arg(format!("--config=target.'cfg(true)'.rustflags={flags}"));
            }
        }
        let output = self.output(command).context("the build failed")?;
        read_messages(&output, request.folder, target)
    }
}

fn read_messages(output: &[u8], folder: &Path, target: &str) -> Result<Build> {
    let (mut binaries, mut libraries, mut levels) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for message in Message::parse_stream(output) {
        match message? {
            Message::CompilerArtifact(artifact) if is_for(target, &artifact) => {
                levels.insert(artifact.profile.opt_level.clone());
                let shared =
                    artifact.filenames.iter().filter(|file| file.extension() == Some("so"));
                libraries.extend(shared.filter_map(|file| file.parent()).map(PathBuf::from));
                if let (true, Some(path)) = (artifact.profile.test, artifact.executable) {
                    binaries.push(Binary {
                        path: path.into(),
                        manifest: artifact.manifest_path.into(),
                        target: Target::from(&artifact.target),
                        features: artifact.features,
                        opt_level: artifact.profile.opt_level,
                    });
                }
            }
            Message::BuildScriptExecuted(script) => {
                // As Cargo does, only those within the build: others may hide the system's.
                let paths = script.linked_paths.iter().map(|path| path.as_str());
                let paths = paths.map(|path| Path::new(path.split_once('=').map_or(path, |p| p.1)));
                let ours =
                    |path: &&Path| path.starts_with(folder) || path.starts_with(&script.out_dir);
                libraries.extend(paths.filter(ours).map(PathBuf::from));
            }
            _ => {}
        }
    }
    binaries.sort_by(|a, b| (&a.manifest, &a.target).cmp(&(&b.manifest, &b.target)));
    let uniform_level = levels.first().filter(|_| levels.len() == 1).and_then(|l| l.parse().ok());
    Ok(Build { binaries, library_path: Vec::from_iter(libraries), uniform_level })
}

/// Whether this is a test, or is linked into one, rather than run by the build.
fn is_for(target: &str, artifact: &Artifact) -> bool {
    artifact.profile.test
        || !artifact.target.kind.contains(&TargetKind::CustomBuild)
            && artifact.filenames.iter().any(|file| file.iter().any(|part| part == target))
}
