//! What a case must show, and the judge of that. Searching, shrinking and replay all ask it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Case, Lab, mirror};
use crate::faults::{self, Class};
use crate::map::Address;
use crate::sim::{Bench, Moment, Op, Run, Wire, hex};
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Claim {
    /// The last read gives this value.
    Reads(u64),
    /// Every read gives what the spec predicts.
    Predicted,
    /// Every read gives what the first read of its address gave.
    Unchanged,
    /// Every read gives the same in both twins.
    ReadAlike,
    /// The last read does not give these values, one in each twin.
    Conceals([u64; 2]),
    /// At the end, each of these bits of flops is equal in both twins.
    FlopsAlike(Vec<(String, u64)>),
    /// These outputs are equal in both twins, in every cycle.
    OutputsAlike(Vec<String>),
    /// Each operation ends on the same cycle in both twins.
    SameTiming,
    /// After the mark, no bit of these outputs rises.
    NeverRises(String),
    /// These outputs stay 0 or, if that `excuses` them, an alert comes in time.
    StaysLow { outputs: String, alert_excuses: bool },
    /// An alert is raised that the twin does not raise.
    Alerts,
    /// From this cycle on, `action` changes only to its reset value.
    Frozen { action: String, from: u64 },
    /// The fault that the first line injects is not silent.
    NotSilent,
}

/// How a claim was broken.
#[derive(Clone, Debug, Default)]
pub(crate) struct Breach {
    pub cycle: u64,
    /// The read that showed it, and the bits of it.
    pub read: Option<(usize, Address, u64)>,
    pub detail: String,
}

pub(crate) enum Judgement {
    Kept,
    /// The case did not reach what the claim is about.
    Void,
    Broken(Breach),
}

fn broken(cycle: u64, detail: String) -> Judgement {
    Judgement::Broken(Breach { cycle, read: None, detail })
}

/// The reads that were answered without an error: line, address, mask, data and last cycle.
fn reads<'a>(
    case: &'a Case,
    run: &'a Run,
) -> impl Iterator<Item = (usize, Address, u64, u64, u64)> + 'a {
    case.ops(false).zip(&run.ends).enumerate().filter_map(|(line, (op, &(reply, end)))| match *op {
        Op::Read { at, mask } if mask != 0 && !reply.error => {
            Some((line, at, mask, reply.data & mask, end - 1))
        }
        _ => None,
    })
}

impl Lab {
    fn play(
        &mut self,
        case: &Case,
        twin: bool,
        watch: impl FnMut(Moment, u64, &[u8]),
    ) -> Result<Run> {
        self.bench.restart();
        self.bench.watch(case.ops(twin), watch)
    }

    /// The values of some wires in each cycle.
    fn trace(&mut self, case: &Case, twin: bool, wires: &[Wire]) -> Result<(Run, Vec<u64>)> {
        let mut values = Vec::new();
        let run = self.play(case, twin, |moment, _, state| {
            if moment == Moment::BeforeEdge {
                values.extend(wires.iter().map(|wire| wire.get(state)));
            }
        })?;
        Ok((run, values))
    }

    /// The first cycle of each alert, as (cycle, set).
    pub(crate) fn alerts_in(&mut self, case: &Case, twin: bool) -> Result<(Run, Vec<(u64, u128)>)> {
        let (alerts, mut seen, mut firsts) = (self.bench.alerts.clone(), 0, Vec::new());
        let run = self.play(case, twin, |moment, cycle, state| {
            let new = if moment == Moment::BeforeEdge {
                Bench::raised(&alerts, state) & !seen
            } else {
                0
            };
            firsts.extend((new != 0).then_some((cycle, new)));
            seen |= new;
        })?;
        Ok((run, firsts))
    }

    pub(crate) fn output_wires(&self, pattern: &str) -> Result<Vec<Wire>> {
        Ok(self
            .setup
            .wiring
            .output("output", pattern)?
            .iter()
            .flat_map(|pin| self.bench.wires(pin))
            .collect())
    }

    pub(crate) fn judge(&mut self, claim: &Claim, case: &Case) -> Result<Judgement> {
        let unwatched = |_, _, _: &[u8]| {};
        let misread =
            |(line, at, _, data, cycle): (usize, Address, u64, u64, u64), other: u64, why: &str| {
                let detail = format!("reads {data:#x}, {why} {other:#x}");
                Judgement::Broken(Breach { cycle, read: Some((line, at, data ^ other)), detail })
            };
        let (run, breach) = match claim {
            Claim::Reads(value) => {
                let run = self.play(case, false, unwatched)?;
                let last = reads(case, &run).last().filter(|read| read.0 + 1 == case.0.len());
                let breach = last.map_or(Some(Judgement::Void), |read| {
                    (read.3 != *value).then(|| misread(read, *value, "and the spec says"))
                });
                (run, breach)
            }
            Claim::Predicted => {
                let run = self.play(case, false, unwatched)?;
                let breach = mirror::first_surprise(&self.map, case, &run).map(Judgement::Broken);
                (run, breach)
            }
            Claim::Unchanged => {
                let (run, mut first) = (self.play(case, false, unwatched)?, HashMap::new());
                let changed = reads(case, &run).find_map(|read| {
                    let before = *first.entry((read.1, read.2)).or_insert(read.3);
                    (before != read.3).then(|| misread(read, before, "and before it read"))
                });
                (run, changed)
            }
            Claim::ReadAlike | Claim::Conceals(_) => {
                let (run, other) =
                    (self.play(case, false, unwatched)?, self.play(case, true, unwatched)?);
                // Data leaks even if it comes with an error.
                let mut pairs =
                    case.ops(false).zip(run.ends.iter().zip(&other.ends)).enumerate().filter_map(
                        |(line, (op, (own, other)))| match *op {
                            Op::Read { at, mask } if mask != 0 => Some((
                                (line, at, mask, own.0.data & mask, own.1 - 1),
                                other.0.data & mask,
                            )),
                            _ => None,
                        },
                    );
                let breach = match claim {
                    Claim::Conceals(values) => pairs
                        .last()
                        .filter(|(read, other)| [read.3, *other] == *values)
                        .map(|(read, other)| {
                            misread(read, other, "which is the secret, as is the twin's")
                        }),
                    _ => pairs
                        .find(|(read, other)| read.3 != *other)
                        .map(|(read, other)| misread(read, other, "and in the twin")),
                };
                (Run { void: run.void || other.void, ..run }, breach)
            }
            Claim::FlopsAlike(bits) => self.judge_flops(case, bits)?,
            Claim::OutputsAlike(names) => {
                let outputs = Vec::from_iter(
                    self.bench.outputs.iter().filter(|(name, _)| names.contains(name)).cloned(),
                );
                let wires = Vec::from_iter(outputs.iter().map(|(_, wire)| *wire));
                let ((run, own), (_, other)) =
                    (self.trace(case, false, &wires)?, self.trace(case, true, &wires)?);
                let first = own
                    .iter()
                    .zip(&other)
                    .position(|(own, other)| own != other)
                    .filter(|_| !run.void);
                (
                    run,
                    first.map(|at| {
                        broken(
                            (at / wires.len()) as u64,
                            format!(
                                "`{}` is {:#x}, and in the twin {:#x}",
                                outputs[at % wires.len()].0,
                                own[at],
                                other[at]
                            ),
                        )
                    }),
                )
            }
            Claim::SameTiming => {
                let (run, other) =
                    (self.play(case, false, unwatched)?, self.play(case, true, unwatched)?);
                let end = |run: &Run, line: usize| run.ends.get(line).map(|(_, end)| *end);
                let spelt = |end: Option<u64>| {
                    end.map_or("never ends".into(), |end| format!("ends in cycle {end}"))
                };
                let breach = (0..case.0.len())
                    .find(|&line| end(&run, line) != end(&other, line))
                    .map(|line| {
                        let (own, other) = (end(&run, line), end(&other, line));
                        let detail = format!(
                            "`{}` {}, and in the twin {}",
                            self.describe(&case.0[line].op),
                            spelt(own),
                            spelt(other)
                        );
                        broken(own.into_iter().chain(other).min().unwrap_or(1) - 1, detail)
                    });
                (run, breach)
            }
            Claim::NeverRises(outputs) => {
                let wires = self.output_wires(outputs)?;
                let (run, values) = self.trace(case, false, &wires)?;
                let mark = case
                    .ops(false)
                    .position(|op| *op == Op::Mark)
                    .and_then(|line| run.ends.get(line));
                let first =
                    mark.map_or(values.len(), |(_, cycle)| (*cycle).max(1) as usize * wires.len());
                let rise =
                    (first..values.len()).find(|&at| values[at] & !values[at - wires.len()] != 0);
                (
                    run,
                    rise.map(|at| {
                        broken(
                            (at / wires.len()) as u64,
                            format!(
                                "`{outputs}` goes from {:#x} to {:#x}",
                                values[at - wires.len()],
                                values[at]
                            ),
                        )
                    }),
                )
            }
            Claim::StaysLow { outputs, alert_excuses } => {
                let wires = self.output_wires(outputs)?;
                let (run, values) = self.trace(case, false, &wires)?;
                let mut rise =
                    values.iter().position(|value| *value != 0).map(|at| (at / wires.len()) as u64);
                if let Some(cycle) = rise.filter(|_| *alert_excuses) {
                    // The alert has its whole time, also past the end of the case.
                    let mut alert = self.alerts_in(case, false)?.1.first().map(|(cycle, _)| *cycle);
                    let alerts = self.bench.alerts.clone();
                    while alert.is_none() && self.bench.now.cycle <= cycle + self.window() {
                        self.bench.tick(&mut |moment, cycle, state| {
                            alert = alert.or((moment == Moment::BeforeEdge
                                && Bench::raised(&alerts, state) != 0)
                                .then_some(cycle))
                        })?;
                    }
                    rise = rise.filter(|_| alert.is_none_or(|alert| alert > cycle + self.window()));
                }
                (
                    run,
                    rise.map(|cycle| {
                        broken(
                            cycle,
                            format!(
                                "`{outputs}` rises{}",
                                if *alert_excuses { ", and no alert comes in time" } else { "" }
                            ),
                        )
                    }),
                )
            }
            Claim::Alerts => {
                let all = |firsts: Vec<(u64, u128)>| {
                    firsts.into_iter().fold(0, |all, (_, set)| all | set)
                };
                let noisy = all(self.alerts_in(case, true)?.1);
                let (run, firsts) = self.alerts_in(case, false)?;
                let breach = match (all(firsts) & !noisy, noisy) {
                    (0, _) if run.void => None,
                    (0, 0) => Some(broken(
                        self.bench.now.cycle.saturating_sub(self.window()),
                        format!("no alert comes within {} cycles", self.window()),
                    )),
                    (0, _) => return Err(self.dirty(noisy)),
                    _ => None,
                };
                (run, breach)
            }
            Claim::Frozen { action, from } => self.judge_frozen(case, action, *from)?,
            Claim::NotSilent => {
                let ops = |twin| Vec::from_iter(case.ops(twin).cloned());
                let window = self.window();
                let effect = faults::from_reset(&mut self.bench, &ops(true), &ops(false), window)?;
                let breach = effect.first.filter(|_| effect.class == Class::Silent).map(|(cycle, output)| match self.bench.outputs.get(output) {
                    Some((name, _)) => broken(cycle, format!("`{name}` is the first output to differ, in cycle {cycle}, and no alert comes within {window} cycles")),
                    None => broken(cycle, format!("in cycle {cycle} the logic no longer settles, and no alert has come")),
                });
                (Run { void: effect.class == Class::NoOp, ..Run::default() }, breach)
            }
        };
        self.last = run;
        Ok(breach.unwrap_or(if self.last.void { Judgement::Void } else { Judgement::Kept }))
    }

    /// The error for a control that raises these alerts.
    pub(crate) fn dirty(&self, alerts: u128) -> Error {
        let name = &self.bench.alerts[alerts.trailing_zeros() as usize].0;
        Error::new(format!(
            "the control is dirty: `{name}` is raised with no fault at all; correct `tie`, `workload` or `alerts`"
        ))
    }

    fn judge_flops(
        &mut self,
        case: &Case,
        bits: &[(String, u64)],
    ) -> Result<(Run, Option<Judgement>)> {
        let other = self.play(case, true, |_, _, _| {})?;
        let twin = self.bench.state().to_vec();
        let run = self.play(case, false, |_, _, _| {})?;
        let void = run.void || other.void || run.cut_off || other.cut_off;
        for (name, bit) in bits.iter().filter(|_| !void) {
            let (probe, own) = (self.bench.probe(name)?, self.bench.state());
            if *bit < probe.bits()
                && probe.slice(*bit, 1).get(own) != probe.slice(*bit, 1).get(&twin)
            {
                let (element, width) = (bit / u64::from(probe.width), u64::from(probe.width));
                let value = |state| {
                    hex(&Vec::from_iter(
                        probe
                            .wires()
                            .filter(|(first, _)| first / width == element)
                            .map(|(_, wire)| wire.get(state)),
                    ))
                };
                let which = if probe.elements > 1 {
                    format!("element {element} of ")
                } else {
                    String::new()
                };
                let detail = format!(
                    "{which}`{name}` ends as 0x{}, and in the twin as 0x{}",
                    value(own),
                    value(&twin)
                );
                return Ok((run, Some(broken(self.bench.now.cycle.saturating_sub(1), detail))));
            }
        }
        Ok((Run { void, ..run }, None))
    }

    fn judge_frozen(
        &mut self,
        case: &Case,
        action: &str,
        from: u64,
    ) -> Result<(Run, Option<Judgement>)> {
        let probe = self.bench.probe(action)?.clone();
        let wires = Vec::from_iter(probe.wires().map(|(_, wire)| wire));
        self.bench.restart();
        let reset = probe.value(self.bench.state());
        let (mut before, mut change) = (reset.clone(), None);
        let run = self.play(case, false, |moment, cycle, state| {
            let now = || wires.iter().map(|wire| wire.get(state));
            if cycle < from || change.is_some() {
                return;
            }
            match moment {
                Moment::BeforeEdge => {
                    before.iter_mut().zip(now()).for_each(|(before, now)| *before = now)
                }
                Moment::AfterEdge
                    if now().eq(before.iter().copied()) || now().eq(reset.iter().copied()) => {}
                Moment::AfterEdge => {
                    change = Some(broken(
                        cycle,
                        format!(
                            "`{action}` goes from 0x{} to 0x{} in cycle {cycle}",
                            hex(&before),
                            hex(&Vec::from_iter(now()))
                        ),
                    ))
                }
            }
        })?;
        Ok((run, change))
    }
}
