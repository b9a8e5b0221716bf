//! Witnesses as people see them: two runs side by side, and how often each observation comes up.

use fastrand::Rng;
use leak_check::{Exhibit, LeakKind};
use leak_machine::program::{Input, Place, Program};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::analysis::{Request, Shown};
use crate::cache::{Seen, Side, Watcher};
use crate::lower::Oracle;
use crate::runs::{Runs, Trace};
use crate::setting::Observer;
use crate::space::{by_secrecy, combinations, set_combination};

/// The most work, secrets and bars of a histogram.
const WORK: u64 = 10_000_000;
const SECRETS: u64 = 4096;
const BARS: usize = 32;

/// What a finding stores for `cargo leak replay`.
#[derive(Serialize, Deserialize)]
pub struct Witness {
    pub version: u32,
    pub inputs: [Input; 2],
}

impl Witness {
    pub const VERSION: u32 = 1;

    pub fn new(inputs: [Input; 2]) -> Self {
        Self { version: Self::VERSION, inputs }
    }
}

/// Two secrets that are told apart.
pub struct Pair {
    pub inputs: [Input; 2],
    pub notes: Vec<String>,
    pub runs: Exhibit,
    /// Where their runs first touch different lines.
    pub place: Place,
    pub kind: LeakKind,
}

fn watched<'a>(
    program: &'a mut Program,
    request: &Request,
    shown: &'a Shown,
) -> (Runs<'a>, Watcher) {
    let mut runs = Runs::new(program, &shown.space, request.setting);
    runs.allowed.extend(&shown.allowed);
    runs.lead(&shown.witnesses.points[0]);
    (runs, Watcher::new(request.setting, shown.objects.shifts(&shown.witnesses.offsets)))
}

fn observe(runs: &mut Runs, watcher: &mut Watcher, point: &[u8]) -> Option<Seen> {
    watcher.begin();
    runs.run(point, watcher).then(|| watcher.finish())
}

pub fn pair(program: &mut Program, request: &Request, shown: &Shown) -> Pair {
    let Shown { witnesses, space, objects, .. } = shown;
    let (mut runs, mut watcher) = watched(program, request, shown);
    let points = [&witnesses.points[0], &witnesses.points[1]];
    let [(a, first), (b, second)]: [(Seen, Trace); 2] = points.map(|point| {
        (
            observe(&mut runs, &mut watcher, point).unwrap_or_default(),
            std::mem::take(&mut runs.trace),
        )
    });
    let is_same = |((a, own), (b, other)): &(&(_, u64), &(_, u64))| {
        own == other && watcher.lines(*a) == watcher.lines(*b)
    };
    let index = first.iter().zip(&second).take_while(is_same).count();
    let (kind, pc) = match (first.get(index), second.get(index)) {
        (Some((made, pc)), Some((_, other))) if pc == other && made.side == Side::Data => {
            (LeakKind::Address, *pc)
        }
        _ => (LeakKind::Branch, first.get(index.saturating_sub(1)).map_or(0, |(_, pc)| *pc)),
    };
    let known = shown.shares.iter().map(|(place, ..)| place).find(|place| place.pc == pc);
    let place = known.cloned().unwrap_or(Place { pc, callers: Vec::new() });

    let touched = [&first, &second].map(|trace| match trace.get(index) {
        Some((made, _)) => {
            let ([low, high], cache) = (watcher.lines(*made), request.setting.cache);
            let side = if made.side == Side::Code { "code" } else { "data" };
            let more = if high > low { ", and the next" } else { "" };
            format!("the {side} line of {:#x} (set {}){more}", made.address, cache.set_of(low))
        }
        None => "nothing more".into(),
    });
    let secrets = points.map(|point| space.show(point, true));
    let seen = match request.setting.observer {
        Observer::Misses => format!(": {} misses against {}", a.misses, b.misses),
        _ => String::new(),
    };
    let mut notes = vec![format!(
        "the observer tells these two secrets apart{seen}\n  {}\n  {}",
        secrets[0], secrets[1]
    )];
    let public = Some(space.show(points[0], false)).filter(|public| !public.is_empty());
    notes.extend(public.iter().map(|public| format!("both runs have {public}")));
    notes.extend(objects.show(&witnesses.offsets).map(|placement| format!("with {placement}")));
    let at = runs
        .program
        .chain(&place)
        .location()
        .map(|location| format!(", at {location}"))
        .unwrap_or_default();
    notes.push(format!(
        "they part at access {}{at}: one touches {}, the other {}",
        index + 1,
        touched[0],
        touched[1]
    ));

    let row = |label: &str, [a, b]: [String; 2]| [label.into(), a, b];
    let mut rows = vec![row("secret", secrets)];
    rows.extend(public.map(|public| row("public", [public.clone(), public])));
    rows.push(row(&format!("access {}", index + 1), touched));
    rows.extend(
        (request.setting.observer != Observer::LineTrace)
            .then(|| row("misses", [a, b].map(|seen| seen.misses.to_string()))),
    );
    Pair {
        inputs: points.map(|point| space.input(point)),
        notes,
        runs: Exhibit::Runs { rows },
        place,
        kind,
    }
}

/// The observations of every secret, or of random ones, with the witnesses' public input and placement.
pub fn histogram(program: &mut Program, request: &Request, shown: &Shown) -> Exhibit {
    let (mut runs, mut watcher) = watched(program, request, shown);
    let (secret, _) = by_secrecy(&shown.space.all_digits());
    let (all, most) = (combinations(&secret).saturated(), (WORK / runs.cost()).clamp(1, SECRETS));
    let (mut rng, mut point) =
        (Rng::with_seed(request.subject.seed), shown.witnesses.points[0].clone());
    let (mut counts, mut total) = (FxHashMap::default(), 0);
    for number in 0..all.min(most) {
        if all <= most {
            set_combination(&secret, &mut point, number);
        } else {
            secret.iter().for_each(|digit| digit.randomise(&mut point, &mut rng));
        }
        if let Some(seen) = observe(&mut runs, &mut watcher, &point) {
            counts
                .entry(seen.digest)
                .or_insert_with(|| (0u64, number, seen.misses, point.clone()))
                .0 += 1;
            total += 1;
        }
    }
    let mut bars = Vec::from_iter(counts.into_values());
    bars.sort_by_key(|(count, first, ..)| (std::cmp::Reverse(*count), *first));
    let is_counting = request.setting.observer == Observer::Misses;
    let rest = bars.split_off(bars.len().min(if is_counting { 8 * BARS } else { BARS }));
    bars.sort_by_key(|(_, first, misses, _)| if is_counting { *misses } else { *first });
    let label = |misses: u64, point: &[u8]| match misses {
        _ if !is_counting => format!("as {}", shown.space.show(point, true)),
        1 => "1 miss".into(),
        _ => format!("{misses} misses"),
    };
    let mut bars = Vec::from_iter(
        bars.iter().map(|(count, _, misses, point)| (label(*misses, point), *count as f64)),
    );
    bars.extend((!rest.is_empty()).then(|| {
        (format!("{} others", rest.len()), rest.iter().map(|(count, ..)| *count as f64).sum())
    }));
    let which = if all <= most { format!("all {total}") } else { format!("{total} random") };
    Exhibit::Histogram { title: format!("observations of {which} secrets"), bars }
}
