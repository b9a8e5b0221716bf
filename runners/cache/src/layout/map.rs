//! The linker's map, which alone knows the extent and alignment of a table without a symbol.

use std::ops::Range;
use std::path::Path;

/// What the linker placed as one piece.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    pub range: Range<u64>,
    pub alignment: u64,
    /// The first symbol in it.
    pub name: Option<String>,
}

/// The input sections of a binary, in ascending order.
#[derive(Default)]
pub struct Map(Vec<Section>);

impl Map {
    /// The map beside a binary that is loaded `bias` bytes up. Empty unless LLD or mold wrote one.
    pub fn read(binary: &Path, bias: u64) -> Self {
        let bytes = std::fs::read(binary.with_added_extension("map")).unwrap_or_default();
        Self::parse(&String::from_utf8_lossy(&bytes), bias)
    }

    fn parse(text: &str, bias: u64) -> Self {
        let mut lines = text.lines();
        let header = Vec::from_iter(lines.next().unwrap_or_default().split_whitespace());
        // The number of columns before the size, and the size's base.
        let (skipped, base) = match header[..] {
            ["VMA", "LMA", "Size", "Align", ..] => (1, 16),
            ["VMA", "Size", "Align", ..] => (0, 10),
            _ => return Self::default(),
        };
        let mut sections = Vec::<Section>::new();
        for line in lines {
            let mut rest = line;
            let mut column = || {
                let field;
                (field, rest) = rest.trim_start().split_once(' ')?;
                Some(field.trim_start_matches("0x"))
            };
            let mut read = || {
                let address = u64::from_str_radix(column()?, 16).ok()?;
                let size = u64::from_str_radix(std::iter::from_fn(&mut column).nth(skipped)?, base)
                    .ok()?;
                Some((address, size, column()?.parse::<u64>().ok()?))
            };
            let Some((address, size @ 1.., alignment)) =
                read().filter(|(address, ..)| *address != 0)
            else {
                continue;
            };
            let range = bias + address..bias + address + size;
            match rest.rsplit_once(":(.") {
                // Constants that the linker merges take the alignment of the strictest of them.
                Some((file, _)) if file.trim() == "<internal>" => {}
                Some((_, kind))
                    if ["debug", "text", "comment", "tdata", "tbss"]
                        .iter()
                        .any(|no| kind.starts_with(no)) => {}
                Some(_) => {
                    sections.push(Section { range, alignment: alignment.max(1), name: None })
                }
                None => {
                    let owner =
                        sections.last_mut().filter(|last| last.range.contains(&range.start));
                    owner
                        .into_iter()
                        .for_each(|owner| _ = owner.name.get_or_insert(rest.trim().into()));
                }
            }
        }
        sections.sort_by_key(|section| section.range.start);
        Self(sections)
    }

    pub fn section_at(&self, address: u64) -> Option<&Section> {
        let after = self.0.partition_point(|section| section.range.end <= address);
        self.0.get(after).filter(|section| section.range.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_maps_of_lld_and_mold_give_sections_and_others_give_none() {
        let lld = "             VMA              LMA     Size Align Out     In      Symbol
            4dc0             4dc0     5a84    64 .rodata
            4dc0             4dc0      100    64         my crate/m.o:(.rodata._RNv1S)
            4dc0             4dc0      100     1                 m::S
            4ec0             4ec0      400     4         m.o:(.rodata..Lanon.1)
            52c0             52c0      1e0    32         <internal>:(.rodata.cst32)
            4dc0             4dc0     9000     1         m.o:(.debug_info)\n";
        let mold = "               VMA       Size Align Out     In      Symbol
            0x4dc0      23172    64 .rodata
            0x4dc0        256    64         m.o:(.rodata._RNv1S)
            0x4ec0       1024     4         m.o:(.rodata..Lanon.1)\n";
        for (text, name) in [(lld, Some("m::S")), (mold, None)] {
            let map = Map::parse(text, 0x10000);
            let first =
                Section { range: 0x14dc0..0x14ec0, alignment: 64, name: name.map(Into::into) };
            let second = Section { range: 0x14ec0..0x152c0, alignment: 4, name: None };
            assert_eq!(map.0, [first, second]);
            assert_eq!(map.section_at(0x152bf).map(|section| section.alignment), Some(4));
            assert_eq!(map.section_at(0x152c0), None);
        }
        assert!(Map::parse("Archive member included\n 10 10 10 4 a.o:(.rodata)\n", 0).0.is_empty());
    }
}
