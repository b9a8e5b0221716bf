//! Orders signals by what a fault in them could do. A rank is a guess, and fails no test.

use std::collections::HashMap;

use leak_check::Location;
use serde::Serialize;

use crate::netlist::{Role, Variable};
use crate::spec::canonical;
use crate::{Block, Result, config};

#[derive(Clone, Debug, Serialize)]
pub struct Ranked {
    pub name: String,
    /// `flop` or `net`.
    pub kind: &'static str,
    pub bits: u64,
    pub score: f64,
    /// The fewest flops between it and an alert, if it reaches one.
    pub watched: Option<u32>,
    /// What raised its score.
    pub reasons: Vec<String>,
    pub file: String,
    pub line: u32,
    #[serde(skip)]
    pub(crate) variable: Variable,
}

impl Block {
    /// The flops, or the nets, the most relevant first.
    pub fn rank(&self, nets: bool) -> Result<Vec<Ranked>> {
        let (elaborated, wiring, entry) = (self.elaborated()?, self.wiring()?, &self.entry);
        let graph = elaborated.elaboration.graph()?;
        let index: HashMap<_, _> =
            graph.signals.iter().map(|signal| signal.name.as_str()).zip(0..).collect();
        let ports = &elaborated.design.ports;
        let to_ports = |ports_reached: Vec<usize>| {
            graph.distances(
                ports_reached
                    .into_iter()
                    .filter_map(|port| index.get(ports[port].name.as_str()).copied()),
            )
        };
        let alerts = Vec::from_iter(wiring.alerts.iter().map(|(pin, _)| pin.port));
        let on_bus = Vec::from_iter(
            wiring.buses.iter().flat_map(|bus| bus.outputs.values()).map(|pin| pin.port),
        );
        let granting =
            entry.privileges.iter().chain(entry.encodings.iter().map(|encoding| &encoding.grants));
        let granting = granting
            .map(|name| wiring.output("privileges", name))
            .collect::<Result<Vec<_>>>()?
            .concat();
        let plain = wiring
            .outputs
            .iter()
            .map(|pin| pin.port)
            .filter(|port| !alerts.contains(port) && !on_bus.contains(port));
        let actions = entry
            .guards
            .iter()
            .flat_map(|guard| elaborated.signals[&guard.action].iter().flatten());
        let sinks = [
            (8.0, "a privilege", to_ports(granting.iter().map(|pin| pin.port).collect())),
            (
                4.0,
                "a guarded action",
                graph.distances(
                    actions.filter_map(|variable| index.get(variable.signal.as_str()).copied()),
                ),
            ),
            (2.0, "an output", to_ports(plain.collect())),
            (1.0, "the bus", to_ports(on_bus.clone())),
        ];
        let to_alerts = to_ports(alerts.clone());
        // The spec's own names are the only ones that are looked for.
        let fields = self.surface()?.registers.iter().flat_map(|register| &register.fields);
        let mut locks = Vec::from_iter(
            fields.filter_map(|field| Some(canonical(&field.lock.as_ref()?.register))),
        );
        locks.sort();
        locks.dedup();
        let secrets = Vec::from_iter(entry.secrets.iter().map(|name| {
            canonical(name.split('.').next().unwrap_or(name).trim_end_matches(char::is_numeric))
        }));
        let mut ranked = Vec::new();
        for (number, signal) in graph.signals.iter().enumerate() {
            let is_wanted = if nets {
                signal.role == Role::Net
                    && signal.copy_of.is_none()
                    && !signal.readers.is_empty()
                    && graph.types.width(signal.dtype).is_some()
            } else {
                signal.role == Role::Flop
            };
            if !is_wanted
                || (nets && ports.iter().any(|port| port.input && port.name == signal.name))
            {
                continue;
            }
            let (mut score, mut reasons) = (0.0, Vec::new());
            for (weight, sink, distances) in &sinks {
                if let Some(distance) = distances[number] {
                    score += weight / f64::from(distance + 1);
                    reasons.extend(
                        reasons
                            .is_empty()
                            .then(|| format!("reaches {sink} through {distance} flops")),
                    );
                }
            }
            let name = canonical(&signal.name);
            let declared =
                entry.protected.iter().any(|pattern| config::matches(pattern, &signal.name))
                    || signal.countermeasure.is_some();
            let roles = [
                (locks.iter().any(|lock| name.contains(lock)), 4.0, "is named as a lock"),
                (secrets.iter().any(|secret| name.contains(secret)), 2.0, "is named as a secret"),
                (declared, 2.0, "is protected"),
            ];
            for (_, weight, role) in roles.into_iter().filter(|(applies, ..)| *applies) {
                score += weight;
                reasons.push(role.into());
            }
            // An alert that is far away, or absent, leaves a fault more room.
            let watched = to_alerts[number];
            score *= watched.map_or(2.0, |distance| 2.0 - 1.0 / f64::from(distance + 1));
            reasons.extend(watched.is_none().then(|| "no alert watches it".into()));
            for variable in graph.variables(&self.site, signal, false) {
                let (bits, Location { file, line, .. }) = (
                    u64::from(variable.part.width) * variable.part.elements,
                    variable.location.clone(),
                );
                // One bit of control decides more than one bit of data.
                let score = (1000.0 * score / (1.0 + (bits as f64).log2() / 8.0)).round() / 1000.0;
                ranked.push(Ranked {
                    name: variable.part.name.clone(),
                    kind: if nets { "net" } else { "flop" },
                    bits,
                    score,
                    watched,
                    reasons: reasons.clone(),
                    file,
                    line,
                    variable,
                });
            }
        }
        ranked.sort_by(|a, b| b.score.total_cmp(&a.score).then_with(|| a.name.cmp(&b.name)));
        Ok(ranked)
    }
}
