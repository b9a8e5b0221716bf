//! Turns a harness into a shared library: Verilator, then the C++ compiler.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::wrapper::{self, HARNESS};
use crate::cache::{self, Folder};
use crate::error::bail;
use crate::netlist::{Design, Elaboration, Variable};
use crate::{Error, Result, Site, jobs, verilator};

const MODEL_HEADER: &str = include_str!("../../templates/model.h");
const RUNTIME: &str = include_str!("../../templates/runtime.cpp");
const SHIM: &str = include_str!("../../templates/harness.cpp");

/// Flattened, so that all state is one object. Short functions keep the compiler's time linear.
const VERILATOR_FLAGS: [&str; 18] = [
    "--cc",
    "--flatten",
    "-fno-expand",
    "--x-initial",
    "0",
    "--x-assign",
    "0",
    "--output-split",
    "20000",
    "--output-split-cfuncs",
    "1000",
    "--prefix",
    "Vharness",
    "--top-module",
    HARNESS,
    "--Mdir",
    "generated",
    "--no-decoration",
];
const COMPILER_FLAGS: [&str; 11] = [
    "-std=c++17",
    "-fPIC",
    "-fvisibility=hidden",
    "-w",
    "-fno-strict-aliasing",
    "-pthread",
    "-DVL_USER_FINISH",
    "-DVL_USER_STOP",
    "-DVL_USER_STOP_MAYBE",
    "-DVL_USER_FATAL",
    "-DVL_TIME_CONTEXT",
];

/// Generated files are compiled in groups of this many bytes, since each group parses Verilator's headers.
const UNIT_BYTES: u64 = 4 << 20;

/// Part of the name of each function that recomputes combinational logic.
const SETTLING: &str = "___stl_";

/// Types that own heap memory, and so cannot be saved by copying their bytes.
const HEAP_TYPES: [&str; 6] =
    ["std::string", "VlQueue<", "VlAssocArray<", "VlClassRef<", "VlForceVec", "VlEvent"];

/// The generated sources around one block.
pub(crate) struct Harness<'a> {
    elaboration: &'a Elaboration,
    module: String,
    configuration: String,
    ports: Vec<String>,
}

impl<'a> Harness<'a> {
    /// All flops are visible, and so are `watched`. `forceable` nets can be held at a value.
    pub fn new(
        elaboration: &'a Elaboration,
        design: &Design,
        clocks: &[usize],
        watched: &[Variable],
        forceable: &[Variable],
    ) -> Result<Self> {
        let numbered = (0..design.ports.len())
            .filter(|port| !clocks.contains(port))
            .map(|port| format!("p{port}"));
        Ok(Self {
            elaboration,
            module: elaboration.instantiation.harness(
                &design.ports,
                clocks,
                &elaboration.packages,
            )?,
            configuration: wrapper::configuration(design.flops.iter().chain(watched), forceable),
            ports: numbered.chain(["clk".to_owned()]).collect(),
        })
    }

    fn arguments(&self) -> Vec<String> {
        let own = VERILATOR_FLAGS.into_iter().chain(["harness.vlt"]).map(str::to_owned);
        own.chain(self.elaboration.arguments.iter().cloned())
            .chain(["harness.sv".to_owned()])
            .collect()
    }

    /// Writes the harness into `folder`, and has Verilator generate the design's C++ beside it.
    pub fn write(&self, site: &Site, folder: &Path) -> Result<()> {
        cache::write(&folder.join("harness.sv"), &self.module)?;
        cache::write(&folder.join("harness.vlt"), &self.configuration)?;
        cache::write(&folder.join("model.h"), MODEL_HEADER)?;
        let listed = verilator::COMMON_FLAGS.map(str::to_owned).into_iter().chain(self.arguments());
        cache::write(
            &folder.join("verilator.f"),
            listed.map(|argument| format!("{argument:?}\n")).collect::<String>(),
        )?;
        verilator::run(folder, &self.arguments())?.map_err(|log| verilator::explain(site, &log))?;
        let heap_members = heap_members(&folder.join("generated"))?;
        let copies = copies(&folder.join("generated"))?;
        cache::write(
            &folder.join("harness.cpp"),
            wrapper::render(
                SHIM,
                json!({ "heap_members": heap_members, "copies": copies, "ports": self.ports }),
            ),
        )
    }

    /// The model, which is compiled unless it already was.
    pub fn build(&self, site: &Site) -> Result<PathBuf> {
        let key = cache::digest((
            &self.module,
            &self.configuration,
            MODEL_HEADER,
            SHIM,
            VERILATOR_FLAGS,
            COMPILER_FLAGS,
        ));
        let folder = Folder::lock(self.elaboration.models().join(&key[..16]))?;
        let (library, scratch) = (folder.path.join("model.so"), folder.path.join("build"));
        if library.exists() {
            return Ok(library);
        }
        let _ = fs::remove_dir_all(&scratch);
        self.write(site, &scratch)?;
        let units: Vec<_> =
            [None].into_iter().chain(units(&scratch)?.into_iter().map(Some)).collect();
        let objects = jobs::each(&units, |unit| match unit {
            None => runtime(site),
            Some((source, level)) => compile(source, *level, &[&scratch.join("generated")]),
        });
        let draft = scratch.join("model.so");
        run(compiler(0)?
            .arg("-shared")
            .args(objects.into_iter().collect::<Result<Vec<_>>>()?)
            .arg("-o")
            .arg(&draft))?;
        fs::rename(&draft, &library)
            .and_then(|()| fs::remove_dir_all(&scratch))
            .map_err(Error::io(&library))?;
        Ok(library)
    }
}

fn generated(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(folder).map_err(Error::io(folder))?.flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.filter(|path| path.extension().is_some_and(|own| own == extension)).collect();
    files.sort();
    Ok(files)
}

/// The members of the model that own heap memory, in the order of their addresses.
fn heap_members(folder: &Path) -> Result<Vec<String>> {
    let mut members = Vec::new();
    // Only a `force` statement fills the list that each forceable net has.
    let forces = generated(folder, "cpp")?
        .iter()
        .any(|file| cache::read_text(file).is_ok_and(|text| text.contains("addForce")));
    let owns = |line: &&str| {
        HEAP_TYPES.iter().any(|name| line.contains(name))
            && (forces || !line.contains("VlForceVec"))
    };
    for header in generated(folder, "h")? {
        let text = cache::read_text(&header)?;
        let declarations = text.lines().map(str::trim).filter(|line| {
            line.ends_with(';') && !line.contains('(') && !line.starts_with("static")
        });
        for line in declarations.filter(owns) {
            if !header.ends_with("Vharness___024root.h") {
                bail!(
                    "the design keeps a string, queue or object in a struct, package or interface, so it cannot be checkpointed (`{line}`); put that under `ifndef SYNTHESIS"
                );
            }
            members.extend(line.trim_end_matches(';').rsplit(' ').next().map(str::to_owned));
        }
    }
    Ok(members)
}

/// The members that settling merely copies from another, as (copy, original).
///
/// Where a flop is an output port, Verilator stores it in the wire outside and makes the named
/// variable a copy. Marking it writable would prevent that, and make every cycle three times slower.
fn copies(folder: &Path) -> Result<Vec<(String, String)>> {
    let member = |text: &str| {
        let name = text.trim().strip_prefix("vlSelfRef.")?;
        name.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            .then(|| name.to_owned())
    };
    let (mut copies, mut conditional) = (Vec::new(), HashSet::new());
    for file in
        generated(folder, "cpp")?.iter().filter(|file| file.to_string_lossy().ends_with("Slow.cpp"))
    {
        let text = cache::read_text(file)?;
        // The text before each open brace.
        let mut open: Vec<&str> = Vec::new();
        for piece in text.split_inclusive([';', '{', '}']) {
            match piece.split_at(piece.len() - 1) {
                (header, "{") => open.push(header.trim()),
                (_, "}") => drop(open.pop()),
                (statement, ";")
                    if open.first().is_some_and(|function| {
                        function.contains(SETTLING) || function.contains("_eval_stl(")
                    }) =>
                {
                    let wide = statement.trim().strip_prefix("VL_ASSIGN_W(").and_then(|call| {
                        call.strip_suffix(')')?.split_once(',')?.1.split_once(',')
                    });
                    let sides = wide.or(statement.split_once('='));
                    let Some(pair) =
                        sides.and_then(|(copy, original)| Some((member(copy)?, member(original)?)))
                    else {
                        continue;
                    };
                    // A latch copies under one condition. Verilator may repeat a plain copy in both branches of another.
                    match open[1..]
                        .iter()
                        .rfind(|header| !header.is_empty() && !header.contains("__Vstl"))
                    {
                        Some(&"else") if conditional.contains(&pair) => copies.push(pair),
                        Some(_) => drop(conditional.insert(pair)),
                        None => copies.push(pair),
                    }
                }
                _ => {}
            }
        }
    }
    Ok(copies)
}

/// Groups the generated files into translation units, each with its optimisation level.
fn units(folder: &Path) -> Result<Vec<(PathBuf, u32)>> {
    let files = generated(&folder.join("generated"), "cpp")?;
    // Code that runs once is not optimised. Settling is among the slow files, but follows each fault.
    let once = |path: &PathBuf| {
        path.to_string_lossy().ends_with("Slow.cpp")
            && !cache::read_text(path).is_ok_and(|text| text.contains(SETTLING))
    };
    let (cold, mut hot): (Vec<_>, Vec<_>) = files.into_iter().partition(once);
    hot.push(folder.join("harness.cpp"));
    let mut units = Vec::new();
    for (files, level) in [(hot, 1), (cold, 0)] {
        let (mut text, mut bytes) = (String::new(), 0);
        for (file, left) in files.iter().zip((0..files.len()).rev()) {
            text +=
                &format!("#include \"{}\"\n", file.strip_prefix(folder).unwrap_or(file).display());
            bytes += file.metadata().map_err(Error::io(file))?.len();
            if bytes >= UNIT_BYTES || left == 0 {
                let unit = folder.join(format!("unit{}.cpp", units.len()));
                cache::write(&unit, std::mem::take(&mut text))?;
                units.push((unit, level));
                bytes = 0;
            }
        }
    }
    Ok(units)
}

/// Verilator's run-time library, which all of a project's models share.
fn runtime(site: &Site) -> Result<PathBuf> {
    let key = cache::digest((&verilator::find()?.version, COMPILER_FLAGS, RUNTIME));
    let folder = Folder::lock(site.cache.join(format!("runtime-{}", &key[..16])))?;
    let (source, object) = (folder.path.join("draft.cpp"), folder.path.join("runtime.o"));
    if !object.exists() {
        cache::write(&source, RUNTIME)?;
        fs::rename(compile(&source, 1, &[])?, &object).map_err(Error::io(&object))?;
    }
    Ok(object)
}

fn compiler(level: u32) -> Result<Command> {
    let target = env!("LEAK_RTL_TARGET");
    let mut build = cc::Build::new();
    build.cpp(true).target(target).host(target).opt_level(level).debug(false).warnings(false);
    let tool = build
        .cargo_metadata(false)
        .cargo_warnings(false)
        .emit_rerun_if_env_changed(false)
        .try_get_compiler();
    let mut command = tool
        .map_err(|error| Error::new(format!("RTL checks need a C++ compiler: {error}")))?
        .to_command();
    command.args(COMPILER_FLAGS);
    Ok(command)
}

fn compile(source: &Path, level: u32, folders: &[&Path]) -> Result<PathBuf> {
    let (object, include) = (source.with_extension("o"), &verilator::find()?.include);
    let mut command = compiler(level)?;
    for folder in [include, &include.join("vltstd")]
        .into_iter()
        .map(PathBuf::as_path)
        .chain(folders.iter().copied())
    {
        command.arg("-I").arg(folder);
    }
    run(command.arg("-c").arg(source).arg("-o").arg(&object))?;
    Ok(object)
}

fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = jobs::heavy(|| command.output());
    let output = output.map_err(|error| {
        Error::new(format!("RTL checks need a C++ compiler, such as g++ (`{name}`: {error})"))
    })?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        bail!(
            "`{name}` could not compile the model ({}):\n{}",
            output.status,
            log.lines().take(20).collect::<Vec<_>>().join("\n")
        );
    }
    Ok(())
}
