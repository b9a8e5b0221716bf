//! Turns a broken claim into a finding: shrinks the case, records it, and replays it later.

use leak_check::{Evidence, Exhibit, Finding, Label, Location, Outcome};
use serde::{Deserialize, Serialize};

use super::{Breach, Case, Claim, Judgement, Lab};
use crate::error::bail;
use crate::sim::{Moment, Op, Tape};
use crate::{Error, Result, Test, cache};

const VERSION: u32 = 1;

/// How many operations a finding lists.
const MAX_LISTED: usize = 40;

/// A waveform has the ports, and this many flops at most.
const MAX_FLOPS: usize = 512;

/// What a finding is about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Blame {
    pub subject: String,
    pub message: String,
    pub location: Option<Location>,
    pub labels: Vec<Label>,
}

impl Blame {
    pub fn new(subject: &str, location: Option<&Location>, message: String) -> Self {
        Self {
            subject: subject.to_owned(),
            message,
            location: location.cloned(),
            labels: Vec::new(),
        }
    }

    pub fn label(mut self, location: &Location, text: impl Into<String>) -> Self {
        self.labels.push(Label { location: location.clone(), text: text.into() });
        self
    }
}

#[derive(Serialize, Deserialize)]
struct Witness {
    version: u32,
    blame: Blame,
    claim: Claim,
    case: Case,
    /// Of every bit in the waveform.
    digest: String,
}

impl Lab {
    /// Judges a case. If it breaks the claim, the finding has the shortest case that does.
    pub(crate) fn find(
        &mut self,
        claim: &Claim,
        case: &Case,
        blame: impl FnOnce(&Self, &Breach) -> Blame,
    ) -> Result<Option<Finding>> {
        let Judgement::Broken(breach) = self.judge(claim, case)? else { return Ok(None) };
        let case = self.shrink(claim, case.clone(), &breach);
        let Judgement::Broken(breach) = self.judge(claim, &case)? else {
            bail!(
                "a failure does not repeat, so the design is not deterministic; does it call $random?"
            );
        };
        let blame = blame(self, &breach);
        self.report(blame, claim.clone(), case, breach).map(|(finding, _)| Some(finding))
    }

    /// Blames the field whose read showed a breach. `what` follows its name.
    pub(crate) fn blame_field(&self, breach: &Breach, what: &str) -> Blame {
        let Some((_, at, bits)) = breach.read else {
            return Blame::new(
                self.test.subject.as_deref().unwrap_or_default(),
                None,
                what.to_owned(),
            );
        };
        let pieces = self.map.word_at(at).map_or(&[][..], |word| &word.pieces);
        let shown = pieces
            .iter()
            .filter(|piece| piece.field.mask() & bits != 0)
            .max_by_key(|piece| (piece.field.readable, std::cmp::Reverse(piece.field.lsb)));
        match shown
            .or(pieces.first())
            .map(|piece| (&self.setup.surface.registers[piece.register], piece))
        {
            Some((register, piece)) if shown.is_some() => Blame::new(
                &register.name,
                Some(&piece.field.location),
                format!("`{}.{}` {what}", register.name, piece.field.name),
            ),
            Some((register, _)) => Blame::new(
                &register.name,
                Some(&register.location),
                format!("`{}` {what}", register.name),
            ),
            None => Blame::new(
                &format!("{:#x}", at.offset),
                None,
                format!("the unmapped address {:#x} {what}", at.offset),
            ),
        }
    }

    /// Drops runs of loose lines, from long runs to single lines, while the claim stays broken.
    fn shrink(&mut self, claim: &Claim, mut case: Case, breach: &Breach) -> Case {
        if let Some((line, ..)) = breach.read {
            // What follows may be the proof that a lock was still closed.
            let proof = case.0[line + 1..]
                .iter()
                .take_while(|line| matches!(line.op, Op::Require { .. }))
                .count();
            case.0.truncate(line + 1 + proof);
        }
        let mut size = case.0.len().next_power_of_two();
        loop {
            let (mut end, before) = (usize::MAX, case.0.len());
            loop {
                let loose = Vec::from_iter(
                    (0..case.0.len().min(end)).rev().filter(|&line| case.0[line].loose).take(size),
                );
                let Some(&first) = loose.last() else { break };
                let kept =
                    case.0.iter().enumerate().filter(|(index, line)| {
                        !(line.loose && (first..=loose[0]).contains(index))
                    });
                let shorter = Case(kept.map(|(_, line)| line.clone()).collect());
                if matches!(self.judge(claim, &shorter), Ok(Judgement::Broken(_))) {
                    case = shorter;
                }
                end = first;
            }
            if size == 1 && case.0.len() == before {
                return case;
            }
            size = size.div_ceil(2);
        }
    }

    pub(crate) fn describe(&self, op: &Op) -> String {
        let name = |at| self.map.name(&self.setup.surface, at);
        match op {
            Op::Write(write) => {
                let mut text = format!("write {} {:#x}", name(write.at), write.data);
                let width = self.map.units[write.at.bus] as usize;
                text.extend(
                    (write.strobes != self.map.all_strobes(write.at))
                        .then(|| format!(", strobes {:0width$b}", write.strobes)),
                );
                text.extend((write.keep != 0).then(|| format!(", keeping {:#x}", write.keep)));
                text.extend(write.corrupt.map(|bit| format!(", integrity bit {bit} inverted")));
                text + if write.twice { ", twice" } else { "" }
            }
            Op::Read { at, .. } | Op::Require { at, .. } => format!("read {}", name(*at)),
            Op::Poll { at, mask, value } => {
                format!("poll {} until & {mask:#x} is {value:#x}", name(*at))
            }
            Op::Wait(cycles) => format!("wait {cycles}"),
            Op::Reset => "reset".into(),
            Op::Deadline(_) | Op::Mark => String::new(),
            Op::Flip { signal, bit } => format!("flip bit {bit} of {signal}"),
            Op::Hold { signal, bit, width, value } => {
                format!("hold {signal}[{}:{bit}] at {value:#x}", bit + u64::from(*width) - 1)
            }
            Op::At(cycle, op) => format!("{} in cycle {cycle}", self.describe(op)),
        }
    }

    /// Runs the case, or its twin, to a little past the breach. Also returns each operation in words.
    fn record(&mut self, case: &Case, twin: bool, until: u64, first: &str) -> (Tape, Vec<String>) {
        let ports = self
            .setup
            .design
            .ports
            .iter()
            .enumerate()
            .filter(|(index, _)| !self.setup.wiring.clocks.contains(index));
        let pins = ports.flat_map(|(port, described)| {
            described.leaves.iter().map(move |leaf| crate::harness::Pin::of(port, leaf))
        });
        let mut signals = Vec::from_iter(
            pins.map(|pin| (pin.name.clone(), Vec::from_iter(self.bench.wires(&pin)))),
        );
        let mut probes = Vec::from_iter(self.bench.probes.iter().filter(|probe| {
            probe.elements == 1 && signals.iter().all(|(name, _)| *name != probe.name)
        }));
        probes.sort_by_key(|probe| {
            (probe.name != first, probe.name.matches('.').count(), &probe.name)
        });
        probes.dedup_by_key(|probe| &probe.name);
        signals.extend(
            probes
                .into_iter()
                .take(MAX_FLOPS)
                .map(|probe| (probe.name.clone(), probe.wires().map(|(_, wire)| wire).collect())),
        );
        let mut tape = Tape::new(signals);
        let mut record = |moment, cycle, state: &[u8]| {
            if moment == Moment::BeforeEdge && cycle <= until {
                tape.record(state);
            }
        };
        self.bench.restart();
        self.bench.now.deadline = Some(until + 1);
        let run = self.bench.watch(case.ops(twin), &mut record).unwrap_or_default();
        while self.bench.now.cycle <= until && self.bench.tick(&mut record).is_ok() {}
        let words = case.ops(twin).enumerate().map(|(line, op)| {
            let reply = run.ends.get(line).map(|(reply, _)| *reply);
            let data = reply
                .filter(|_| matches!(op, Op::Read { .. } | Op::Require { .. }))
                .map(|reply| format!(" -> {:#x}", reply.data));
            let error = reply.is_some_and(|reply| reply.error)
                && matches!(op, Op::Write(_) | Op::Read { .. });
            self.describe(op) + &data.unwrap_or_default() + if error { " (error)" } else { "" }
        });
        (tape, words.collect())
    }

    /// The finding, and the digest of its waveform.
    fn report(
        &mut self,
        blame: Blame,
        claim: Claim,
        case: Case,
        breach: Breach,
    ) -> Result<(Finding, String)> {
        let until = breach.cycle + self.window() + 2;
        let scopes: &[&str] = match (&claim, case.has_twin()) {
            (Claim::NotSilent | Claim::Alerts, _) => &["faulty", "control"],
            (_, true) => &["run", "twin"],
            _ => &["run"],
        };
        let (tapes, words): (Vec<_>, Vec<_>) = (0..scopes.len())
            .map(|run| self.record(&case, run == 1, until, &blame.subject))
            .unzip();
        let runs = Vec::from_iter(scopes.iter().copied().zip(&tapes));
        let name = format!(
            "{}.{}.{}",
            cache::file_name(&self.setup.name),
            cache::file_name(&self.test.to_string().replace("::", "-")),
            &cache::digest(&blame.message)[..6]
        );
        let path = self.setup.site.cache.join("waves").join(format!("{name}.vcd"));
        cache::write(&path, Tape::vcd(&runs).map_err(Error::io(&path))?)?;

        let rows = Vec::from_iter(
            words[0].iter().zip(&words[scopes.len() - 1]).filter(|(own, _)| !own.is_empty()),
        );
        let mut sequence = String::from("from reset:");
        for (index, (own, other)) in rows.iter().enumerate() {
            if rows.len() <= MAX_LISTED
                || index < MAX_LISTED / 2
                || index >= rows.len() - MAX_LISTED / 2
            {
                sequence += &format!("\n  {own}");
                sequence.extend(
                    (own != other && !other.is_empty())
                        .then(|| format!("\n      {}: {other}", scopes[1])),
                );
            } else if index == MAX_LISTED / 2 {
                sequence += &format!("\n  ({} more)", rows.len() - MAX_LISTED);
            }
        }
        let mut exhibits = vec![Tape::exhibit(&runs, breach.cycle)];
        let side_by_side =
            rows.iter().take(MAX_LISTED).zip(1..).map(|((own, other), step)| {
                [format!("step {step}"), (*own).clone(), (*other).clone()]
            });
        exhibits.extend(case.has_twin().then(|| Exhibit::Runs { rows: side_by_side.collect() }));
        let digest = Tape::digest(&tapes);
        let witness =
            Witness { version: VERSION, blame: blame.clone(), claim, case, digest: digest.clone() };
        let finding = Finding {
            kind: self.test.invariant.to_string(),
            subject: blame.subject,
            location: blame.location,
            message: blame.message,
            detail: breach.detail,
            labels: blame.labels,
            notes: vec![
                sequence,
                format!(
                    "waveform: {} (cycle {}, at {} ns)",
                    self.setup.site.show(&path),
                    breach.cycle,
                    breach.cycle * 10
                ),
            ],
            exhibits,
            witness: serde_json::to_value(witness).ok(),
            ..Finding::default()
        };
        Ok((finding, digest))
    }

    /// Reruns a finding's witness: `Violated` if it still breaks its claim.
    pub fn replay(&mut self, test: &Test, witness: &serde_json::Value) -> Outcome {
        self.test = test.clone();
        self.rerun(witness).unwrap_or_else(Outcome::from)
    }

    fn rerun(&mut self, witness: &serde_json::Value) -> Result<Outcome> {
        let stored =
            Witness::deserialize(witness).ok().filter(|witness| witness.version == VERSION);
        let Some(Witness { blame, claim, case, digest, .. }) = stored else {
            bail!(
                "the witness is damaged, or from another version of cargo-leak; run the test again"
            );
        };
        if case
            .ops(false)
            .chain(case.ops(true))
            .any(|op| op.address().is_some_and(|at| at.bus >= self.bench.buses.len()))
        {
            bail!("the witness uses a bus that the block no longer has");
        }
        Ok(match self.judge(&claim, &case)? {
            Judgement::Kept => Outcome::holds(Evidence::Sampled),
            Judgement::Void => Outcome::inconclusive(
                "the witness no longer reaches the state that it is about; run the test again",
            ),
            Judgement::Broken(breach) => {
                let (mut finding, now) = self.report(blame, claim, case, breach)?;
                finding.notes.push(
                    if now == digest {
                        "the replay matches the recorded run, bit for bit"
                    } else {
                        "the design has changed: the replay fails too, but not bit for bit"
                    }
                    .into(),
                );
                Outcome::violated(vec![finding])
            }
        })
    }
}
