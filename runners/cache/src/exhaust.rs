//! Runs every input on the machine. That needs no model, and so no instruction to be understood.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_128;

use crate::cache::{Side, Watcher};
use crate::layout::{Objects, Use};
use crate::lower::{Oracle, Witnesses};
use crate::model::Reach;
use crate::runs::{Runs, Trace};
use crate::setting::{Setting, Work};
use crate::space::{by_secrecy, combinations, set_combination};
use crate::upper::Tally;

/// The most accesses that are held.
const HELD: usize = 1 << 24;
const WITNESSES: usize = 256;

/// For each public input, the different traces, each with a point that gives it.
#[derive(Default)]
pub struct Traces(pub Vec<Vec<(Vec<u8>, Trace)>>);

impl Traces {
    /// Nothing if that takes more than `work`, or if a run depends on more than its point.
    pub fn of_all_inputs(runs: &mut Runs, start: &[u8], work: &mut Work) -> Option<Self> {
        let digits = runs.space.all_digits();
        (runs.allowed.is_empty()
            && combinations(&digits).saturated().saturating_mul(runs.cost()) <= work.0)
            .then_some(())?;
        let (secret, public) = by_secrecy(&digits);
        let (mut traces, mut point, mut held) = (Self::default(), start.to_vec(), 0);
        for number in 0..combinations(&public).saturated() {
            set_combination(&public, &mut point, number);
            let (mut case, mut known) = (Vec::new(), FxHashSet::default());
            for number in 0..combinations(&secret).saturated() {
                set_combination(&secret, &mut point, number);
                let returned = runs.lead(&point);
                let is_known = runs.program.draws().1 <= runs.space.drawn as u64
                    && !runs.program.has_read_clock();
                (is_known
                    && !runs.has_released()
                    && !runs.has_given_up()
                    && work.spend(runs.cost()))
                .then_some(())?;
                let words = runs.trace.iter().flat_map(|(made, _)| {
                    [
                        made.address,
                        u64::from_le_bytes([
                            made.size,
                            made.side as u8,
                            made.observed.into(),
                            0,
                            0,
                            0,
                            0,
                            0,
                        ]),
                    ]
                });
                if returned
                    && known.insert(xxh3_128(
                        Vec::from_iter(words.map(u64::to_le_bytes)).as_flattened(),
                    ))
                {
                    held += runs.trace.len() + point.len() / 16 + 4;
                    (held <= HELD).then_some(())?;
                    case.push((point.clone(), runs.trace.clone()));
                }
            }
            traces.0.push(case);
        }
        Some(traces)
    }

    /// The instructions whose addresses differ between secrets.
    pub fn uses(&self) -> Vec<Use> {
        let (mut varying, mut addresses) =
            (FxHashSet::default(), BTreeMap::<_, BTreeSet<u64>>::new());
        for case in &self.0 {
            let mut first = FxHashMap::<_, Vec<u64>>::default();
            for (_, trace) in case {
                let mut occurrences = FxHashMap::<_, usize>::default();
                for (made, pc) in trace.iter().filter(|(made, _)| made.side == Side::Data) {
                    let key = (*pc, made.size);
                    let (known, occurrence) =
                        (first.entry(key).or_default(), occurrences.entry(key).or_default());
                    match known.get(*occurrence) {
                        Some(address) => varying.extend((*address != made.address).then_some(key)),
                        None => known.push(made.address),
                    }
                    *occurrence += 1;
                    addresses.entry(key).or_default().insert(made.address);
                }
            }
        }
        let varying = addresses.into_iter().filter(|(key, _)| varying.contains(key));
        varying
            .map(|((pc, size), all)| Use {
                pc,
                size,
                reach: Arc::new(Reach::Listed(all.into_iter().collect())),
            })
            .collect()
    }

    /// The worst public input and placement. Nothing if finding them takes more than `work`.
    pub fn worst(
        &self,
        objects: &Objects,
        setting: &Setting,
        work: &mut Work,
    ) -> Option<Witnesses> {
        let all = Vec::from_iter(0..objects.list.len());
        let accesses: usize = self.0.iter().flatten().map(|(_, trace)| trace.len() + 20).sum();
        work.afford(objects.placements(&all).saturating_mul(2 * accesses as u64)).then_some(())?;
        let worst = (0..objects.placements(&all)).into_par_iter().filter_map(|placement| {
            let mut offsets = vec![0; all.len()];
            objects.place(&all, placement, &mut offsets);
            let mut watcher = Watcher::new(setting, objects.shifts(&offsets));
            let cases = self.0.iter().filter_map(|case| {
                let mut tally = Tally::default();
                for ((_, trace), number) in case.iter().zip(0..) {
                    watcher.begin();
                    trace.iter().for_each(|(made, _)| watcher.access(*made));
                    tally.add(watcher.finish(), number);
                }
                Some((case, tally.classes().pop()?))
            });
            let (case, class) = cases.max_by_key(|(_, class)| class.len())?;
            let points = class
                .iter()
                .take(WITNESSES)
                .map(|(_, run)| case[*run as usize].0.clone())
                .collect();
            Some(Witnesses { count: (class.len() as u64).into(), offsets, points })
        });
        worst.max_by_key(|witnesses| witnesses.count)
    }
}
