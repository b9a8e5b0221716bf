//! `cargo leak init`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Table, Value};

use crate::cargo::{Cargo, Flags, Kind, Member, Target};
use crate::origin::Origin;
use crate::project::{self, Project};
use crate::{Status, config, console, files};

const EXAMPLE: &str = include_str!("../../templates/init/leak.rs");
const EXAMPLE_PATH: &str = "tests/leak.rs";
const WORKFLOW: &str = include_str!("../../templates/init/leak.yml");

/// Add leak-test and a passing example to a package
#[derive(clap::Args)]
#[command(after_help = "\
It overwrites nothing, and needs no network.

Examples:
  cargo leak init                 The dev-dependency, and tests/leak.rs
  cargo leak init -p aead --ci    In one package of a workspace, and a workflow too
  cargo leak init --rtl           A leak.toml for the IP blocks under this folder")]
pub struct Args {
    /// Add to this package [default: the current one]
    #[arg(short, long, value_name = "SPEC")]
    package: Vec<String>,
    /// The package's Cargo.toml
    #[arg(short, long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
    /// Write a leak.toml for the register specs and RTL that are found
    #[arg(long)]
    rtl: bool,
    /// Write .github/workflows/leak.yml, which gates pull requests
    #[arg(long)]
    ci: bool,
}

pub fn run(Args { package, manifest_path, rtl, ci }: Args) -> Result<Status> {
    let cargo = Cargo::new(Flags { package, manifest_path, offline: true, ..Flags::default() });
    let here = env::current_dir().context("cannot read the current folder")?;
    let has_project = cargo.flags.manifest_path.is_some() || project::nearest(&here).is_some();
    let project = (has_project || !rtl).then(|| Project::find(&cargo)).transpose()?;
    let root = project.as_ref().map_or(&here, |project| &project.root);
    let members = Vec::from_iter(project.iter().flat_map(|project| project.selected(&cargo.flags)));
    let members = match &members[..] {
        _ if !cargo.flags.package.is_empty() => &members[..],
        [_] => &members[..],
        _ if rtl || ci => &[],
        [] => bail!("this folder has no Cargo package; for hardware, use `cargo leak init --rtl`"),
        [first, ..] => {
            let names = Vec::from_iter(members.iter().map(|member| member.name.as_str()));
            bail!(
                "choose a package, as in `cargo leak init -p {}`; the workspace has {}",
                first.name,
                names.join(", ")
            );
        }
    };

    // What can fail on the project's account comes before anything is written.
    let origin = Origin::find();
    let config = rtl.then(|| rtl_config(root)).transpose()?;
    for member in members {
        add_dependency(member, root, &origin)?;
        create(root, &member.folder.join(EXAMPLE_PATH), EXAMPLE)?;
        declare_example(member, &cargo)?;
    }
    if let Some(config) = config {
        create(root, &root.join(config::FILE_NAME), &config)?;
    }
    if ci {
        let repository = project::repository(root).unwrap_or(root);
        let has_rtl = rtl || rtl_config(root).is_ok();
        let workflow = workflow(&project::prefix(root), &origin.install_flags(), has_rtl)?;
        create(repository, &repository.join(".github/workflows/leak.yml"), &workflow)?;
        if let Origin::Path(_) = origin {
            console::warning(
                "CI cannot reach the folder that this command came from; \
                 set SOURCE in the workflow, and `leak-test` in Cargo.toml, to a place that it can",
            );
        }
    }
    let packages = cargo.flags.package.iter().map(|spec| format!(" -p {spec}"));
    console::status("Next", format_args!("cargo leak test{}", String::from_iter(packages)));
    Ok(Status::Passed)
}

fn create(root: &Path, path: &Path, contents: &str) -> Result<()> {
    let shown = path.strip_prefix(root).unwrap_or(path).display();
    if path.symlink_metadata().is_ok() {
        console::status("Kept", format_args!("{shown}, which exists"));
    } else {
        files::replace(path, contents.as_bytes())?;
        console::status("Created", shown);
    }
    Ok(())
}

fn read_manifest(folder: &Path) -> Result<(String, DocumentMut)> {
    let path = folder.join("Cargo.toml");
    let text = files::read_text(&path, files::TEXT_LIMIT)?;
    let document = text.parse().with_context(|| format!("cannot read `{}`", path.display()))?;
    Ok((text, document))
}

/// Changes a manifest, and keeps its comments, layout and line ends.
fn edit_manifest(folder: &Path, edit: impl FnOnce(&mut DocumentMut) -> Option<()>) -> Result<()> {
    let (before, mut document) = read_manifest(folder)?;
    edit(&mut document).context("Cargo.toml has a layout that `init` cannot add to")?;
    let mut after = document.to_string();
    if before.contains("\r\n") {
        after = after.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    files::replace(&folder.join("Cargo.toml"), after.as_bytes())
}

fn add_dependency(member: &Member, root: &Path, origin: &Origin) -> Result<()> {
    let (_, manifest) = read_manifest(&member.folder)?;
    // As an ordinary dependency it may be there for the markers alone, without the attributes.
    let markers = manifest.get("dependencies").and_then(|table| table.get("leak-test"));
    let in_tests = manifest.get("dev-dependencies").and_then(|table| table.get("leak-test"));
    if in_tests.is_some() || markers.is_none() && member.leak_test.is_some() {
        console::status("Kept", format_args!("leak-test in {}, which has it", member.name));
        return Ok(());
    }
    let (_, workspace) = read_manifest(root)?;
    let shared = workspace.get("workspace").and_then(|w| w.get("dependencies")?.get("leak-test"));
    let mut dependency = match markers.and_then(|markers| markers.clone().into_value().ok()) {
        Some(same_source) => same_source,
        None if shared.is_some() => InlineTable::from_iter([("workspace", true)]).into(),
        None => origin.dependency()?,
    };
    if let Value::InlineTable(keys) = &mut dependency {
        keys.remove("optional");
        if keys.remove("default-features").is_some() || keys.contains_key("workspace") {
            keys.insert("features", Value::from_iter(["std"]));
        }
        keys.fmt();
    }
    dependency.decor_mut().clear();
    edit_manifest(&member.folder, |manifest| {
        let table = manifest.entry("dev-dependencies").or_insert(toml_edit::table());
        table.as_table_like_mut()?.insert("leak-test", dependency.into());
        Some(())
    })?;
    console::status("Added", format_args!("leak-test to the dev-dependencies of {}", member.name));
    Ok(())
}

/// Lists the example as a test, in a package that has Cargo find none by itself.
fn declare_example(member: &Member, cargo: &Cargo) -> Result<()> {
    let example = Target { kind: Kind::Test, name: "leak".into() };
    let members = cargo.workspace()?.members;
    if members.iter().any(|now| now.id == member.id && now.targets.contains(&example)) {
        return Ok(());
    }
    edit_manifest(&member.folder, |manifest| {
        let test = Table::from_iter([("name", "leak"), ("path", EXAMPLE_PATH)]);
        match manifest.entry("test").or_insert(ArrayOfTables::new().into()) {
            Item::ArrayOfTables(tests) => tests.push(test),
            inline => inline.as_array_mut()?.push(test.into_inline_table()),
        }
        Some(())
    })
}

/// A `leak.toml` whose `tree` is the innermost folder that holds every spec and source.
fn rtl_config(root: &Path) -> Result<String> {
    let (mut pending, mut tree) = (vec![root.to_owned()], None::<PathBuf>);
    let (mut has_spec, mut has_source) = (false, false);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            if name == "target" || name.as_encoded_bytes().starts_with(b".") {
                continue;
            } else if entry.file_type()?.is_dir() {
                pending.push(path);
                continue;
            }
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("hjson" | "rdl") => has_spec = true,
                Some("sv" | "svh" | "v" | "vh") => has_source = true,
                _ => continue,
            }
            let so_far = tree.as_deref().unwrap_or(&folder);
            tree = so_far.ancestors().find(|above| folder.starts_with(above)).map(Into::into);
        }
    }
    ensure!(has_source, "there is no Verilog or SystemVerilog under `{}`", root.display());
    ensure!(
        has_spec,
        "there is no register spec (.hjson or .rdl) under `{}`, so no block can be found\n\
         Name one in leak.toml:\n\n[[rtl]]\ntop = \"MODULE\"\nsources = [\"FOLDER\"]\nbus = \"none\"",
        root.display()
    );
    let within = tree.as_deref().and_then(|tree| tree.strip_prefix(root).ok());
    let parts = Vec::from_iter(within.into_iter().flatten().map(|part| part.to_string_lossy()));
    let tree = Value::from(if parts.is_empty() { ".".into() } else { parts.join("/") });
    Ok(format!(
        "# `cargo leak rtl list` shows the blocks that are found, and `cargo leak test` checks them.\n\
         [[rtl]]\ntree = {tree}\n"
    ))
}

/// The workflow for a project at `prefix` within its repository.
fn workflow(prefix: &str, source: &str, has_rtl: bool) -> Result<String> {
    ensure!(!prefix.contains("${{"), "a workflow cannot name the folder `{prefix}`");
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let (mut text, mut in_rtl) = (String::new(), false);
    for line in WORKFLOW.lines() {
        match line.trim() {
            "# rtl {" => in_rtl = true,
            "# }" => in_rtl = false,
            _ if in_rtl && !has_rtl => {}
            "PROJECT: \"@PROJECT@\"" => {
                // The cache action refuses a path that has `./` anywhere but at its start.
                text += &format!("  PROJECT: {}\n", quoted(&format!("./{prefix}")));
            }
            "SOURCE: \"@SOURCE@\"" => text += &format!("  SOURCE: {}\n", quoted(source)),
            _ => text += &format!("{line}\n"),
        }
    }
    Ok(text)
}
