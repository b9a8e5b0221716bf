//! `cargo leak rtl list` and `rtl surface`: what the specs say.

use anyhow::Result;
use leak_rtl::{Field, Gap, Plan, Register, Surface};
use serde_json::{Value, json};

use super::{Blocks, conclude, table};
use crate::Status;
use crate::checks::rtl::Declared;

/// The blocks whose specs can be read, and the errors of the others.
fn read(blocks: &[Declared]) -> (Vec<(&Declared, &Surface)>, Vec<anyhow::Error>) {
    leak_rtl::each(blocks, |declared| drop(declared.block.surface()));
    let (mut surfaces, mut errors) = (Vec::new(), Vec::new());
    for declared in blocks {
        match declared.block.surface() {
            Ok(surface) => surfaces.push((declared, surface)),
            Err(error) => errors.push(declared.error(error)),
        }
    }
    (surfaces, errors)
}

pub fn list(args: &Blocks) -> Result<Status> {
    let blocks = args.find()?;
    let (surfaces, mut errors) = read(&blocks);
    let mut rows = Vec::new();
    for (declared, surface) in surfaces {
        let block = &declared.block;
        match (block.declared_plan(), block.lacks_module()) {
            (_, Some(reason)) => rows.push((
                block,
                surface,
                Plan { gaps: vec![Gap { subject: block.name.clone(), reason }], ..Plan::default() },
            )),
            (Ok(plan), None) => rows.push((block, surface, plan)),
            (Err(error), None) => errors.push(declared.error(error)),
        }
    }
    let json = || {
        let blocks = rows.iter().map(|(block, surface, plan)| json!({
            "name": block.name,
            "top": block.top,
            "specs": block.shown_specs(),
            "registers": surface.registers.len(),
            "locks": surface.locks(),
            "tests": Vec::from_iter(plan.tests.keys().map(|test| format!("rtl::{}::{test}", block.name))),
            "gaps": plan.gaps,
            "disagreements": surface.disagreements,
        }));
        json!({ "blocks": Vec::from_iter(blocks) })
    };
    let text = || {
        let cells = rows.iter().map(|(block, surface, plan)| {
            let [registers, locks, tests, gaps] =
                [surface.registers.len(), surface.locks().len(), plan.tests.len(), plan.gaps.len()]
                    .map(|count| count.to_string());
            [block.name.clone(), registers, locks, tests, gaps, block.shown_specs().join(", ")]
        });
        let mut text = table(["BLOCK", "REGISTERS", "LOCKS", "TESTS", "GAPS", "SPECS"], cells);
        for (block, surface, plan) in &rows {
            let mut gaps = plan.gaps.clone();
            gaps.sort_by(|a, b| a.reason.cmp(&b.reason));
            for same in gaps.chunk_by(|a, b| a.reason == b.reason) {
                let subjects = Vec::from_iter(same.iter().map(|gap| gap.subject.as_str()));
                text += &format!(
                    "\ngap in {}: {}: {}",
                    block.name,
                    subjects.join(", "),
                    same[0].reason
                );
            }
            text.extend(
                surface
                    .disagreements
                    .iter()
                    .map(|line| format!("\ndisagreement in {}: {line}", block.name)),
            );
        }
        text
    };
    args.print(json, text)?;
    Ok(conclude(errors, Status::Passed))
}

fn lock(field: &Field) -> Option<String> {
    field.lock.as_ref().map(|lock| {
        lock.field
            .as_ref()
            .map_or(lock.register.clone(), |name| format!("{}.{name}", lock.register))
    })
}

fn describe(register: &Register) -> Value {
    let fields = register.fields.iter().map(|field| {
        json!({
            "name": field.name,
            "lsb": field.lsb,
            "width": field.width,
            "access": field.access,
            "reset": field.reset,
            "volatile": field.volatile,
            "mubi": field.mubi,
            "lock": lock(field),
            "line": field.location.line,
        })
    });
    json!({
        "name": register.name,
        "interface": register.interface,
        "offset": register.offset,
        "width": register.width,
        "shadowed": register.shadowed,
        "alias-of": register.alias_of,
        "file": register.location.file,
        "line": register.location.line,
        "fields": Vec::from_iter(fields),
    })
}

pub fn surface(args: &Blocks) -> Result<Status> {
    let blocks = args.find()?;
    let (surfaces, errors) = read(&blocks);
    let json = || {
        let blocks = surfaces.iter().map(|(declared, surface)| json!({
            "name": declared.block.name,
            "registers": Vec::from_iter(surface.registers.iter().map(describe)),
            "windows": surface.windows,
            "countermeasures": Vec::from_iter(surface.countermeasures.iter().map(|measure| &measure.name)),
            "disagreements": surface.disagreements,
        }));
        json!({ "blocks": Vec::from_iter(blocks) })
    };
    let block = |(declared, surface): &(&Declared, &Surface)| {
        let offset = |interface: &Option<String>, offset: u64| {
            interface.iter().map(|name| format!("{name}:")).collect::<String>()
                + &format!("{offset:#06x}")
        };
        let fields = surface.registers.iter().flat_map(|register| {
            register.fields.iter().map(move |field| {
                let marks = [
                    (field.volatile, "volatile"),
                    (field.mubi, "mubi"),
                    (register.shadowed, "shadowed"),
                ];
                let marks = marks
                    .into_iter()
                    .filter(|(applies, _)| *applies)
                    .map(|(_, mark)| mark.to_owned());
                [
                    offset(&register.interface, register.offset),
                    format!("{}.{}", register.name, field.name),
                    format!("{}:{}", field.lsb + field.width - 1, field.lsb),
                    field.access.clone(),
                    field.reset.map_or("-".into(), |reset| format!("{reset:#x}")),
                    Vec::from_iter(
                        marks.chain(lock(field).map(|lock| format!("locked by {lock}"))),
                    )
                    .join(", "),
                ]
            })
        });
        let windows = surface.windows.iter().map(|window| {
            [
                offset(&window.interface, window.offset),
                window.name.clone(),
                "-".into(),
                "-".into(),
                "-".into(),
                format!("a window of {} bytes", window.bytes),
            ]
        });
        let disagreements = String::from_iter(
            surface.disagreements.iter().map(|line| format!("disagreement: {line}\n")),
        );
        format!(
            "{}\n{}{disagreements}",
            declared.block.name,
            table(["OFFSET", "FIELD", "BITS", "ACCESS", "RESET", "NOTES"], fields.chain(windows))
        )
    };
    args.print(json, || Vec::from_iter(surfaces.iter().map(block)).join("\n"))?;
    Ok(conclude(errors, Status::Passed))
}
