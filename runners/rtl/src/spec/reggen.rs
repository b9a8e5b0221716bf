//! OpenTitan-style register descriptions: lays out what the Hjson leaves implied.

use std::collections::HashMap;
use std::path::Path;

use super::hjson::{self, Fault, Kind, Value};
use super::{
    Countermeasure, Field, Lock, MAX_REGISTERS, OnRead, OnWrite, Register, Surface, Untested,
    Window, mubi_true, ones,
};
use crate::{Error, Result, Site, cache, config};

type Parsed<T> = std::result::Result<T, Fault>;

/// Each `swaccess`: whether it is readable, and what reads and writes do.
const POLICIES: [(&str, bool, OnRead, OnWrite); 9] = [
    ("none", false, OnRead::Keeps, OnWrite::Ignores),
    ("ro", true, OnRead::Keeps, OnWrite::Ignores),
    ("rc", true, OnRead::Clears, OnWrite::Ignores),
    ("rw", true, OnRead::Keeps, OnWrite::Stores),
    ("wo", false, OnRead::Keeps, OnWrite::Stores),
    ("rw1c", true, OnRead::Keeps, OnWrite::OneClears),
    ("r0w1c", false, OnRead::Keeps, OnWrite::OneClears),
    ("rw1s", true, OnRead::Keeps, OnWrite::OneSets),
    ("rw0c", true, OnRead::Keeps, OnWrite::ZeroClears),
];

/// The name of the block that an Hjson file describes. Test plans and the like describe none.
///
/// A file that looks like a spec but cannot be parsed goes by its own name, so that it is reported.
pub(crate) fn describes_block(path: &Path) -> Option<String> {
    let text = cache::read_text(path).ok()?;
    if !(text.contains("registers") && text.contains("swaccess")) {
        return None;
    }
    match hjson::parse(&text) {
        Ok(spec) if spec.get("alias_impl").is_some() => None,
        Ok(spec) => spec.get("registers").and(spec.text("name")).map(str::to_lowercase),
        Err(_) => Some(path.file_stem()?.to_string_lossy().into_owned()),
    }
}

pub(super) fn read(site: &Site, path: &Path) -> Result<Surface> {
    let text = cache::read_text(path)?;
    let layout = Layout {
        site,
        path,
        parameters: HashMap::new(),
        width: 32,
        interface: None,
        offset: 0,
        surface: Surface::default(),
    };
    hjson::parse(&text)
        .and_then(|spec| layout.block(&spec))
        .map_err(|(line, message)| Error::at(&site.locate(path, line, 0), message))
}

struct Layout<'a> {
    site: &'a Site,
    path: &'a Path,
    parameters: HashMap<String, String>,
    width: u32,
    interface: Option<String>,
    offset: u64,
    surface: Surface,
}

fn required<'a>(table: &'a Value, key: &str) -> Parsed<&'a str> {
    table.text(key).ok_or_else(|| (table.line, format!("`{key}` is missing")))
}

impl Layout<'_> {
    fn block(mut self, spec: &Value) -> Parsed<Surface> {
        self.surface.name = required(spec, "name")?.to_owned();
        for parameter in spec.list("param_list") {
            if let (Some(name), Some(default)) = (parameter.text("name"), parameter.text("default"))
            {
                self.parameters.insert(name.to_owned(), default.to_owned());
            }
        }
        self.width = match self.integer(spec, "regwidth")?.unwrap_or(32) {
            width @ (8 | 16 | 32 | 64) => width as u32,
            width => {
                return Err((spec.line, format!("`regwidth` is {width}, and not 8, 16, 32 or 64")));
            }
        };
        for measure in spec.list("countermeasures") {
            let name = measure.as_text().map_or_else(|| required(measure, "name"), Ok)?.to_owned();
            self.surface
                .countermeasures
                .push(Countermeasure { name, location: self.locate(measure) });
        }
        self.surface.alertless =
            spec.get("bus_interfaces").is_some() && spec.list("alert_list").is_empty();
        let registers =
            spec.get("registers").ok_or((spec.line, "`registers` is missing".to_owned()))?;
        let maps = match &registers.kind {
            Kind::Table(maps) => maps.iter().map(|(name, map)| (Some(name.clone()), map)).collect(),
            _ => vec![(None, registers)],
        };
        for (index, (interface, map)) in maps.into_iter().enumerate() {
            (self.interface, self.offset) = (interface, 0);
            if index == 0 {
                self.implied_registers(spec)?;
            }
            map.items().iter().try_for_each(|entry| self.entry(entry))?;
        }
        Ok(self.surface)
    }

    fn locate(&self, value: &Value) -> leak_check::Location {
        self.site.locate(self.path, value.get("name").unwrap_or(value).line, 0)
    }

    /// Sums and products of numbers and parameters.
    fn evaluate(&self, text: &str, depth: u32) -> Option<u64> {
        let text = text.trim();
        if let Some((before, rest)) = text.rsplit_once('(') {
            let (inner, after) = rest.split_once(')')?;
            return self
                .evaluate(&format!("{before}{}{after}", self.evaluate(inner, depth)?), depth);
        }
        let operator = text.rfind(['+', '-']).or(text.rfind(['*', '/']));
        let Some(at) = operator else {
            return match self.parameters.get(text) {
                Some(value) if depth < 16 => self.evaluate(value, depth + 1),
                _ => config::number(text)?.try_into().ok(),
            };
        };
        let (left, right) =
            (self.evaluate(&text[..at], depth)?, self.evaluate(&text[at + 1..], depth)?);
        match text.as_bytes()[at] {
            b'+' => left.checked_add(right),
            b'-' => left.checked_sub(right),
            b'*' => left.checked_mul(right),
            _ => left.checked_div(right),
        }
    }

    fn integer(&self, table: &Value, key: &str) -> Parsed<Option<u64>> {
        let Some(text) = table.text(key) else { return Ok(None) };
        let line = table.get(key).map_or(table.line, |value| value.line);
        self.evaluate(text, 0)
            .map(Some)
            .ok_or_else(|| (line, format!("`{key}` is `{text}`, which is no number or parameter")))
    }

    /// A count or offset. Past 32 bits it fits no bus that is supported.
    fn size(&self, table: &Value, key: &str) -> Parsed<Option<u64>> {
        match self.integer(table, key)? {
            Some(size) if size > u32::MAX.into() => {
                Err((table.line, format!("`{key}` is {size}, past the limit of 2^32")))
            }
            size => Ok(size),
        }
    }

    fn entry(&mut self, entry: &Value) -> Parsed<()> {
        let step = u64::from(self.width / 8);
        if let Some(count) = self.size(entry, "reserved")? {
            self.offset += count * step;
        } else if let Some(offset) = self.size(entry, "skipto")? {
            if offset < self.offset {
                let message = format!(
                    "`skipto` {offset:#x} overlaps the registers before it, which end at {:#x}",
                    self.offset
                );
                return Err((entry.line, message));
            }
            self.offset = offset;
        } else if let Some(window) = entry.get("window") {
            let bytes = self.size(window, "items")?.unwrap_or(1).max(1) * step;
            let offset = self.offset.next_multiple_of(bytes.next_power_of_two());
            let name = required(window, "name")?.to_owned();
            self.surface.windows.push(Window {
                name,
                interface: self.interface.clone(),
                offset,
                bytes,
            });
            self.offset = offset + bytes;
        } else if let Some(multireg) = entry.get("multireg") {
            self.multireg(multireg)?;
        } else {
            let fields = self.fields(entry, 0)?;
            self.push(required(entry, "name")?.to_owned(), entry, fields);
        }
        Ok(())
    }

    fn push(&mut self, name: String, source: &Value, fields: Vec<Field>) {
        self.surface.registers.push(Register {
            name,
            interface: self.interface.clone(),
            offset: self.offset,
            width: self.width,
            access_width: self.width,
            shadowed: source.flag("shadowed") == Some(true),
            asynchronous: source.text("async").is_some(),
            unlisted: false,
            alias_of: None,
            fields,
            location: self.locate(source),
        });
        self.offset += u64::from(self.width / 8);
    }

    /// Copies of one register, packed several to a word where each has one field.
    fn multireg(&mut self, source: &Value) -> Parsed<()> {
        let name = required(source, "name")?;
        let count =
            self.size(source, "count")?.ok_or((source.line, "`count` is missing".to_owned()))?;
        if count as usize + self.surface.registers.len() > MAX_REGISTERS {
            return Err((
                source.line,
                format!("the map has more than {MAX_REGISTERS} registers, which is the limit"),
            ));
        }
        let first = self.fields(source, 0)?;
        let own_locks = source.flag("regwen_multi") == Some(true);
        let compact = source.flag("compact").unwrap_or(first.len() == 1 && !own_locks);
        let stride = first.iter().map(|field| field.lsb + field.width).max().unwrap_or(self.width);
        let per_word = u64::from(if compact { self.width / stride } else { 1 });
        let words = count.div_ceil(per_word);
        for word in 0..words {
            let suffix = if words > 1 { format!("_{word}") } else { String::new() };
            let mut fields = Vec::new();
            for copy in word * per_word..count.min((word + 1) * per_word) {
                for mut field in self.fields(source, copy)? {
                    field.name = format!("{}_{copy}", field.name);
                    field.lsb += (copy % per_word) as u32 * stride;
                    if own_locks && let Some(lock) = &mut field.lock {
                        lock.register += &suffix;
                    }
                    fields.push(field);
                }
            }
            self.push(format!("{name}{suffix}"), source, fields);
        }
        Ok(())
    }

    fn fields(&self, register: &Value, copy: u64) -> Parsed<Vec<Field>> {
        let sources = register.list("fields");
        let mut fields: Vec<Field> = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            let name = match source.text("name") {
                Some(name) => name.to_owned(),
                None if sources.len() > 1 => format!("field{}", index + 1),
                None => required(register, "name")?.to_owned(),
            };
            let field = self.field(name, register, source, copy)?;
            if let Some(other) = fields.iter().find(|other| other.mask() & field.mask() != 0) {
                return Err((
                    source.line,
                    format!("field {} overlaps {}; correct its `bits`", field.name, other.name),
                ));
            }
            fields.push(field);
        }
        Ok(fields)
    }

    fn field(&self, name: String, register: &Value, source: &Value, copy: u64) -> Parsed<Field> {
        let bits = required(source, "bits")?;
        let (msb, lsb) = bits.split_once(':').unwrap_or((bits, bits));
        let (lsb, width) = match (self.evaluate(msb, 0), self.evaluate(lsb, 0)) {
            (Some(msb), Some(lsb)) if lsb <= msb && msb < self.width.into() => {
                (lsb as u32, (msb - lsb + 1) as u32)
            }
            _ => {
                return Err((
                    source.line,
                    format!(
                        "`bits` is `{bits}`, which is no range in a {}-bit register",
                        self.width
                    ),
                ));
            }
        };
        let inherited = |key| source.text(key).or(register.text(key));
        let mut field =
            self.blank(name, source, inherited("swaccess").unwrap_or("none"), lsb, width)?;
        let external = register.flag("hwext") == Some(true);
        field.volatile = external || matches!(inherited("hwaccess"), Some("hwo" | "hrw"));
        field.mubi = source.flag("mubi") == Some(true);
        let stated = match source.text("resval").map(str::to_lowercase).as_deref() {
            None | Some("x") => None,
            Some("true") => Some(1),
            Some("false") => Some(0),
            // This may be any Python. Past arithmetic, the reset value is unknown.
            Some(text) if text.contains("multireg_idx") => {
                self.evaluate(&text.replace("multireg_idx", &copy.to_string()), 0)
            }
            Some(_) => self.integer(source, "resval")?,
        };
        field.reset = match stated {
            Some(0) if field.mubi => Some(!mubi_true(width) & ones(width)),
            Some(1) if field.mubi => Some(mubi_true(width)),
            Some(value) if value > ones(width) => {
                return Err((
                    source.line,
                    format!("`resval` {value:#x} does not fit in {width} bits"),
                ));
            }
            Some(value) => Some(value),
            None if register.text("resval").is_some_and(|text| text.eq_ignore_ascii_case("x")) => {
                None
            }
            None => match self.integer(register, "resval")? {
                Some(word) => Some(field.of(word)),
                None => (!external && source.get("resval").is_none()).then_some(0),
            },
        };
        for code in source.list("enum") {
            field.codes.extend(self.integer(code, "value")?);
        }
        if field.mubi {
            field.codes.extend([mubi_true(width), !mubi_true(width) & ones(width)]);
        }
        if field.writable()
            && let Some(lock) = register.text("regwen").filter(|name| !name.is_empty())
        {
            field.lock = Some(Lock { register: lock.to_owned(), field: None, open_when: true });
        }
        for tag in
            register.list("tags").iter().chain(source.list("tags")).filter_map(Value::as_text)
        {
            exclude(&mut field.untested, tag);
        }
        Ok(field)
    }

    /// A plain field that resets to 0.
    fn blank(
        &self,
        name: String,
        source: &Value,
        access: &str,
        lsb: u32,
        width: u32,
    ) -> Parsed<Field> {
        let Some(&(access, readable, on_read, on_write)) =
            POLICIES.iter().find(|policy| policy.0.eq_ignore_ascii_case(access))
        else {
            return Err((
                source.line,
                Error::unknown("swaccess", "policy", access, POLICIES.map(|policy| policy.0))
                    .message,
            ));
        };
        Ok(Field {
            name,
            lsb,
            width,
            access: access.to_owned(),
            readable,
            on_read,
            on_write,
            once: false,
            reset: Some(0),
            reset_signal: None,
            volatile: false,
            gated: false,
            mubi: false,
            codes: Vec::new(),
            lock: None,
            untested: Untested::default(),
            location: self.locate(source),
        })
    }

    /// The interrupt and alert registers, which come first and which no spec spells out.
    fn implied_registers(&mut self, spec: &Value) -> Parsed<()> {
        let skip = |reset, write, compare| Untested { reset, write, compare };
        let implied = [
            (
                "INTR_STATE",
                "interrupt_list",
                "no_auto_intr_regs",
                "rw1c",
                true,
                skip(true, true, true),
            ),
            (
                "INTR_ENABLE",
                "interrupt_list",
                "no_auto_intr_regs",
                "rw",
                false,
                Untested::default(),
            ),
            (
                "INTR_TEST",
                "interrupt_list",
                "no_auto_intr_regs",
                "wo",
                true,
                skip(false, true, false),
            ),
            ("ALERT_TEST", "alert_list", "no_auto_alert_regs", "wo", true, Untested::default()),
        ];
        for (name, list, opt_out, access, volatile, untested) in implied {
            let Some(source) = spec.get(list).filter(|list| !list.items().is_empty()) else {
                continue;
            };
            if spec.flag(opt_out) == Some(true) {
                continue;
            }
            let (mut fields, mut lsb) = (Vec::new(), 0);
            for signal in source.items() {
                let width = self.size(signal, "width")?.unwrap_or(1);
                if u64::from(lsb) + width > self.width.into() {
                    return Err((signal.line, format!("`{list}` does not fit in one register")));
                }
                let level = name == "INTR_STATE" && signal.text("type") == Some("status");
                let access = if level { "ro" } else { access };
                let field = self.blank(
                    required(signal, "name")?.to_owned(),
                    signal,
                    access,
                    lsb,
                    width as u32,
                )?;
                lsb += field.width;
                fields.push(Field { volatile, untested, ..field });
            }
            self.push(name.to_owned(), source, fields);
        }
        Ok(())
    }
}

/// Applies a tag of the form `excl:TESTS:WHAT`.
fn exclude(untested: &mut Untested, tag: &str) {
    let mut parts = tag.trim_end_matches(',').split(':');
    let (Some("excl"), Some(tests)) = (parts.next(), parts.next()) else { return };
    let (at_reset, later) =
        (matches!(tests, "CsrAllTests" | "CsrHwResetTest"), tests != "CsrHwResetTest");
    for what in parts {
        untested.reset |=
            at_reset && matches!(what, "CsrExclAll" | "CsrExclCheck" | "CsrExclInitCheck");
        untested.compare |=
            later && matches!(what, "CsrExclAll" | "CsrExclCheck" | "CsrExclWriteCheck");
        untested.write |= later && matches!(what, "CsrExclAll" | "CsrExclWrite");
    }
}
