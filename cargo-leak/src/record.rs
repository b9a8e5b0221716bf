//! Discovery: the records that `leak-test` puts in a test binary. Nothing is executed.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use leak_check::Allowance;
use object::read::elf::SectionHeader;
use object::{Object, ObjectSection, ReadCache, elf};
use serde::Deserialize;

use crate::cargo::OptLevel;

/// The version of records, of the harness protocol and of the hidden commands.
pub const VERSION: u32 = 1;
const SECTION: &str = "leak_fns";

/// An annotated function.
#[derive(Deserialize)]
pub struct Record {
    /// The link-time address of its harness.
    #[serde(skip)]
    pub entry: u64,
    /// Its module's path, from the crate's name.
    #[serde(skip)]
    pub module: String,
    #[serde(skip)]
    pub file: String,
    #[serde(skip)]
    pub line: u32,
    pub function: String,
    /// The reason of its `#[ignore]`, which may be empty.
    pub ignored: Option<String>,
    pub features: Vec<String>,
    pub checks: Vec<Attribute>,
}

impl Record {
    /// Identifies it in every build of its crate. A binary's records are sorted by this.
    pub fn key(&self) -> (&str, &str, u32) {
        (&self.module, &self.function, self.line)
    }
}

/// One attribute, or one assertion.
#[derive(Clone, Deserialize)]
pub struct Attribute {
    /// `contract` or `cache`.
    pub kind: String,
    /// As in the test's name: `constant-time`, `cache-misses-2`.
    pub name: String,
    pub opt_levels: Vec<OptLevel>,
    pub cpus: Vec<String>,
    pub allow: Vec<Allowance>,
    pub expect_leak: bool,
    /// What only this kind reads.
    pub options: serde_json::Value,
}

/// What a test binary says of itself.
pub struct Contents {
    pub records: Vec<Record>,
    /// Such as `rustc 1.100.1`.
    pub compiler: Option<String>,
    pub stamp: Stamp,
}

/// Tells whether a file is still the one that was read.
#[derive(Clone, PartialEq)]
pub struct Stamp(PathBuf, u64, Option<SystemTime>);

impl Stamp {
    fn new(path: &Path, metadata: &fs::Metadata) -> Self {
        Self(path.into(), metadata.len(), metadata.modified().ok())
    }

    pub fn is_current(&self) -> bool {
        fs::metadata(&self.0).is_ok_and(|now| Self::new(&self.0, &now) == *self)
    }
}

pub fn check_version(version: u32) -> Result<()> {
    ensure!(
        version == VERSION,
        "this `leak-test` speaks version {version} of the protocol, and cargo-leak {} speaks \
         {VERSION}; use the same release of both",
        env!("CARGO_PKG_VERSION")
    );
    Ok(())
}

pub fn read(path: &Path) -> Result<Contents> {
    let read = || {
        let file = File::open(path)?;
        let stamp = Stamp::new(path, &file.metadata()?);
        let cache = ReadCache::new(file);
        let object = object::File::parse(&cache)?;
        let mut records = match object.section_by_name(SECTION) {
            Some(section) => parse(section.data()?, &relocations(&object, &section)?)?,
            None => Vec::new(),
        };
        records.sort_by(|a, b| a.key().cmp(&b.key()));
        anyhow::Ok(Contents { records, compiler: compiler(&object), stamp })
    };
    read().with_context(|| format!("cannot read the checks in `{}`", path.display()))
}

/// Whether a binary was built with our flags, or has nothing that needs them.
pub fn has_debug_info(path: &Path) -> bool {
    let Ok(cache) = File::open(path).map(ReadCache::new) else { return true };
    let Ok(object @ object::File::Elf64(_)) = object::File::parse(&cache) else { return true };
    object.section_by_name(SECTION).is_none() || object.section_by_name(".debug_info").is_some()
}

type Parsed<'a> = object::File<'a, &'a ReadCache<File>>;

/// The pointers that the loader writes into the section, by offset. With RELR, or without PIE,
/// they are in place already.
fn relocations<'a>(
    object: &Parsed<'a>,
    section: &impl ObjectSection<'a>,
) -> Result<HashMap<usize, u64>> {
    let object::File::Elf64(file) = object else { return Ok(HashMap::new()) };
    let (endian, mut pointers) = (file.endian(), HashMap::new());
    for header in file.elf_section_table().iter() {
        let Some((entries, _)) = header.rela(endian, file.data())? else { continue };
        for entry in entries {
            let offset = entry.r_offset.get(endian).wrapping_sub(section.address());
            if offset < section.size() && entry.r_type(endian, false) == elf::R_X86_64_RELATIVE {
                pointers.insert(offset as usize, entry.r_addend.get(endian) as u64);
            }
        }
    }
    Ok(pointers)
}

fn parse(section: &[u8], pointers: &HashMap<usize, u64>) -> Result<Vec<Record>> {
    let (mut records, mut offset) = (Vec::new(), 0);
    while let Some(header) = section.get(offset..offset + 16) {
        let word = |index: usize| u32::from_ne_bytes(header.as_chunks().0[index]);
        let (version, length) = (word(0), word(1) as usize);
        if version == 0 {
            // The linker's padding.
            offset += 8;
            continue;
        }
        check_version(version)?;
        let text =
            section.get(offset + 16..offset + 16 + length).context("a record is cut short")?;
        let parts: Vec<_> = str::from_utf8(text)?.splitn(4, '\0').collect();
        let [module, file, line, json] =
            parts[..].try_into().ok().context("a record is damaged")?;
        let in_place = u64::from_ne_bytes(header.as_chunks().0[1]);
        records.push(Record {
            entry: pointers.get(&(offset + 8)).copied().unwrap_or(in_place),
            module: module.replace("r#", ""),
            file: file.into(),
            line: line.parse()?,
            ..serde_json::from_str(json)?
        });
        offset += (16 + length).next_multiple_of(8);
    }
    Ok(records)
}

fn compiler(object: &Parsed) -> Option<String> {
    let comments = String::from_utf8_lossy(object.section_by_name(".comment")?.data().ok()?);
    let version =
        comments.split('\0').find_map(|comment| comment.strip_prefix("rustc version "))?;
    Some(format!("rustc {}", version.split(' ').next()?))
}
