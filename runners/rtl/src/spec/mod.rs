//! A block's register surface, as its own specs describe it.

mod field;
mod hjson;
mod rdl;
mod reggen;

use std::path::{Path, PathBuf};

use leak_check::Location;
use serde::{Deserialize, Serialize};

pub use self::field::{Field, Lock, OnRead, OnWrite, Untested};
pub(crate) use self::field::{mubi_true, ones};
pub(crate) use self::reggen::describes_block;
use crate::error::bail;
use crate::{Error, Result, Site, cache, config};

/// The largest map that is accepted.
const MAX_REGISTERS: usize = 100_000;

/// All that software can reach in a block.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Surface {
    /// The name that the spec gives the block.
    pub name: String,
    pub registers: Vec<Register>,
    pub windows: Vec<Window>,
    pub countermeasures: Vec<Countermeasure>,
    /// Whether the spec lists its alerts, and there are none.
    pub alertless: bool,
    /// Where the specs, or a spec and its generated package, disagree.
    pub disagreements: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Register {
    pub name: String,
    /// The bus interface, where the block names them.
    pub interface: Option<String>,
    pub offset: u64,
    pub width: u32,
    /// The width of one access.
    pub access_width: u32,
    pub shadowed: bool,
    /// It lies in another clock domain, and the bus sees a copy of it.
    #[serde(default)]
    pub asynchronous: bool,
    /// Only SystemRDL has it, and the block's generated package does not.
    #[serde(default)]
    pub unlisted: bool,
    /// The register whose storage this one shares.
    pub alias_of: Option<String>,
    pub fields: Vec<Field>,
    pub location: Location,
}

/// Addresses that something other than the register file answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Window {
    pub name: String,
    pub interface: Option<String>,
    pub offset: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Countermeasure {
    pub name: String,
    pub location: Location,
}

impl Surface {
    /// Reads and merges a block's specs.
    ///
    /// `neighbours` are the project's other files: generated register packages, and SystemRDL
    /// that a spec uses without including it.
    pub(crate) fn read(site: &Site, specs: &[PathBuf], neighbours: &[PathBuf]) -> Result<Self> {
        let mut surface = Self::default();
        let (mut rdl, mut package) = (Vec::new(), None);
        for path in specs {
            match extension(path).as_str() {
                "hjson" => {
                    let mut part = reggen::read(site, path)?;
                    package = part.take_package_offsets(site, path, neighbours)?.or(package);
                    surface.merge(part);
                }
                "rdl" => rdl.push(path.clone()),
                _ => {
                    bail!("`registers` names {}, which is neither .hjson nor .rdl", site.show(path))
                }
            }
        }
        let described = surface.registers.len();
        if !rdl.is_empty() {
            rdl::read(site, &rdl, neighbours)?.into_iter().for_each(|part| surface.merge(part));
        }
        for (register, package) in
            surface.registers[described..].iter_mut().zip(package.iter().cycle())
        {
            register.unlisted = true;
            surface.disagreements.push(format!(
                "{} is in {}, and not in {package}",
                register.name, register.location
            ));
        }
        // Where the package has a register at that offset, this is another name for it.
        let listed: std::collections::HashSet<_> =
            surface.registers[..described].iter().map(|register| register.offset).collect();
        surface
            .registers
            .retain(|register| !(register.unlisted && listed.contains(&register.offset)));
        surface.registers.sort_by(|a, b| (&a.interface, a.offset).cmp(&(&b.interface, b.offset)));
        surface.validate()?;
        Ok(surface)
    }

    /// Adds what `other` has. A register that both describe keeps its first description.
    fn merge(&mut self, other: Self) {
        if self.name.is_empty() {
            *self = other;
            return;
        }
        let known: Vec<_> =
            self.registers.iter().map(|register| canonical(&register.name)).collect();
        for register in other.registers {
            let name = canonical(&register.name);
            match known.iter().position(|known| *known == name).map(|index| &self.registers[index])
            {
                Some(first) if first.offset != register.offset => self.disagreements.push(format!(
                    "{} is at {:#x} in {}, which is used, and at {:#x} in {}",
                    first.name, first.offset, first.location, register.offset, register.location
                )),
                Some(_) => {}
                None => self.registers.push(register),
            }
        }
        self.windows.extend(other.windows);
        self.countermeasures.extend(other.countermeasures);
    }

    /// The hardware is generated with its package, so the package's offsets win.
    /// Returns the package, if there is one.
    fn take_package_offsets(
        &mut self,
        site: &Site,
        spec: &Path,
        neighbours: &[PathBuf],
    ) -> Result<Option<String>> {
        let name = format!("{}_reg_pkg.sv", self.name.to_lowercase());
        let packages = neighbours.iter().filter(|path| path.ends_with(&name));
        let Some(package) = packages.max_by_key(|path| crate::sources::closeness(path, spec))
        else {
            return Ok(None);
        };
        let prefix = format!("{}_", self.name.to_uppercase());
        for statement in crate::sources::without_comments(&cache::read_text(package)?).split(';') {
            let Some((left, right)) = statement.split_once('=') else { continue };
            let constant = left.split_whitespace().last().unwrap_or_default();
            let name = constant.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix("_OFFSET"));
            let (Some(name), Some(offset)) = (name, config::number(right.trim())) else { continue };
            let found =
                self.registers.iter_mut().find(|register| register.name.eq_ignore_ascii_case(name));
            if let Some(register) = found
                && u128::from(register.offset) != offset
            {
                self.disagreements.push(format!(
                    "{} is at {offset:#x} in {}, which is used, and at {:#x} in {}",
                    register.name,
                    site.show(package),
                    register.offset,
                    register.location
                ));
                register.offset = offset as u64;
            }
        }
        Ok(Some(site.show(package)))
    }

    fn validate(&self) -> Result<()> {
        for pair in self.registers.windows(2) {
            let (a, b) = (&pair[0], &pair[1]);
            let overlap =
                a.interface == b.interface && b.offset < a.offset + u64::from(a.width.div_ceil(8));
            let both =
                |test: fn(&Field) -> bool| a.fields.iter().any(test) && b.fields.iter().any(test);
            // A read-only and a write-only register may share an address.
            if overlap && (both(|field| field.readable) || both(Field::writable)) {
                return Err(Error::at(
                    &b.location,
                    format!(
                        "register {} at {:#x} overlaps {} at {:#x} ({}); correct the offset, or drop a spec from `registers`",
                        b.name, b.offset, a.name, a.offset, a.location
                    ),
                ));
            }
        }
        let names: std::collections::HashSet<_> =
            self.registers.iter().map(|register| register.name.as_str()).collect();
        for field in self.registers.iter().flat_map(|register| &register.fields) {
            if let Some(lock) = &field.lock
                && !names.contains(lock.register.as_str())
            {
                let known = self.registers.iter().map(|register| register.name.as_str());
                return Err(Error::at(
                    &field.location,
                    Error::unknown("regwen", "register", &lock.register, known),
                ));
            }
        }
        Ok(())
    }

    /// The claim that every request's integrity bits are checked.
    pub fn bus_integrity(&self) -> Option<&Countermeasure> {
        self.countermeasures.iter().find(|measure| measure.name.ends_with("BUS.INTEGRITY"))
    }

    /// The registers that lock others.
    pub fn locks(&self) -> std::collections::BTreeSet<&str> {
        self.registers
            .iter()
            .flat_map(|register| &register.fields)
            .filter_map(|field| Some(field.lock.as_ref()?.register.as_str()))
            .collect()
    }

    pub(crate) fn exhibit(&self) -> leak_check::Exhibit {
        let field = |field: &Field| leak_check::RegisterField {
            name: field.name.clone(),
            lsb: field.lsb,
            width: field.width,
            access: field.access.clone(),
        };
        let register = |register: &Register| leak_check::Register {
            name: register.name.clone(),
            offset: register.offset,
            fields: register.fields.iter().map(field).collect(),
        };
        leak_check::Exhibit::Registers { registers: self.registers.iter().map(register).collect() }
    }
}

/// Spells `KEY[0]`, `key_0` and `KEY0` alike.
pub(crate) fn canonical(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
