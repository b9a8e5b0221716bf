//! Recognises clocks, resets, buses and alerts among a block's ports, and rests the others.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::buses::{BusPort, SIGNATURES, Signature};
use crate::config::{self, Scalar};
use crate::error::bail;
use crate::netlist::{Design, Leaf, Port, Trigger};
use crate::spec::ones;
use crate::{Entry, Error, Result};

/// Words that say which way a port points, and nothing of what it is.
const DIRECTIONS: [&str; 9] = ["i", "o", "in", "out", "req", "rsp", "resp", "h2d", "d2h"];

/// Words that make a port something about a clock, and no clock.
const NOT_CLOCKS: [&str; 16] = [
    "en", "enable", "req", "ack", "sel", "gate", "byp", "val", "valid", "div", "ok", "rst",
    "reset", "status", "stop", "off",
];

/// Bits of a port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub name: String,
    pub port: usize,
    pub bit: u64,
    pub width: u32,
    /// The index that its first bit is declared with.
    pub low: u32,
}

impl Pin {
    pub fn of(port: usize, leaf: &Leaf) -> Self {
        Self {
            name: leaf.part.name.clone(),
            port,
            bit: leaf.part.bit,
            width: leaf.part.width,
            low: leaf.low,
        }
    }
}

/// How the world answers a block, a cycle later.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Response {
    /// One wire of an alert's acknowledgement follows one wire of the alert.
    Echo { from: Pin, to: Pin },
    /// A request for entropy is granted, with fresh data.
    Entropy { request: Pin, grant: Pin, data: Pin },
}

/// What drives and watches each port.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Wiring {
    /// Indices of ports.
    pub clocks: Vec<usize>,
    /// Each with whether it is active low.
    pub resets: Vec<(Pin, bool)>,
    pub buses: Vec<BusPort>,
    /// Each with its quiet value.
    pub alerts: Vec<(Pin, u64)>,
    /// The inputs that do not rest at 0.
    pub rests: Vec<(Pin, u64)>,
    pub responses: Vec<Response>,
    /// The inputs that nothing above drives.
    pub free: Vec<Pin>,
    pub outputs: Vec<Pin>,
    /// Whether `tie` keeps some reset from ever being asserted.
    pub reset_is_tied: bool,
}

/// A leaf of a port, and the words of its name.
struct Candidate<'a> {
    pin: Pin,
    port: &'a Port,
    leaf: &'a Leaf,
    words: Vec<String>,
}

impl Candidate<'_> {
    /// The words of the last part of the name, without a direction.
    fn own_words(&self) -> Vec<String> {
        let own = self.pin.name.rsplit('.').next().unwrap_or_default();
        words(own).filter(|word| !["i", "o", "in", "out"].contains(&word.as_str())).collect()
    }

    fn is_clock(&self) -> bool {
        let words = self.own_words();
        let named = words.iter().any(|word| {
            word.trim_end_matches(char::is_numeric).ends_with("clk") || word.ends_with("clock")
        });
        let about = words.iter().any(|word| NOT_CLOCKS.contains(&word.as_str()));
        named && (!about || self.port.trigger == Some(Trigger::Clock))
    }

    /// Whether it is active low, if it is a reset.
    fn reset(&self) -> Option<bool> {
        let words = self.own_words();
        let stem = |word: &str| {
            ["rst", "reset"]
                .into_iter()
                .find_map(|stem| word.split_once(stem))
                .map(|(a, b)| (a.to_owned(), b.to_owned()))
        };
        let named = words.iter().filter_map(|word| stem(word)).find(|(before, after)| {
            before.len() <= 1 && matches!(after.as_str(), "" | "n" | "b" | "ni")
        });
        let low_suffix =
            words.last().is_some_and(|word| matches!(word.as_str(), "n" | "ni" | "b" | "l"));
        match (named, self.port.trigger) {
            (_, Some(Trigger::Reset { active_low })) => Some(active_low),
            (Some((before, after)), _) => Some(before == "n" || !after.is_empty() || low_suffix),
            _ => words
                .iter()
                .any(|word| {
                    matches!(word.as_str(), "pwrgood" | "porn") || (word == "por" && low_suffix)
                })
                .then_some(true),
        }
    }

    /// All ones for an active-low signal, else 0.
    fn quiet(&self) -> u64 {
        let low =
            self.own_words().last().is_some_and(|word| matches!(word.as_str(), "n" | "no" | "ni"));
        self.leaf.idle.unwrap_or(if low { ones(self.pin.width) } else { 0 })
    }
}

fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(['_', '.']).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

struct Ports<'a>(Vec<Candidate<'a>>);

impl<'a> Ports<'a> {
    fn of(design: &'a Design) -> Self {
        let leaves = design
            .ports
            .iter()
            .enumerate()
            .flat_map(|(index, port)| port.leaves.iter().map(move |leaf| (index, port, leaf)));
        Self(
            leaves
                .map(|(index, port, leaf)| Candidate {
                    pin: Pin::of(index, leaf),
                    words: words(&leaf.part.name).collect(),
                    port,
                    leaf,
                })
                .collect(),
        )
    }

    fn facing(&self, input: bool) -> impl Iterator<Item = &Candidate<'a>> + Clone {
        self.0.iter().filter(move |candidate| candidate.port.input == input)
    }

    /// The leaves that a name or pattern stands for: itself, or all of its members.
    fn named(&self, key: &str, input: bool, pattern: &str) -> Result<Vec<&Candidate<'a>>> {
        let covers = |candidate: &&Candidate| {
            let name = &candidate.pin.name;
            name.match_indices(['.', '['])
                .map(|(at, _)| &name[..at])
                .chain([name.as_str()])
                .any(|name| config::matches(pattern, name))
        };
        let found: Vec<_> = self.facing(input).filter(covers).collect();
        if found.is_empty() {
            let known = self
                .facing(input)
                .flat_map(|candidate| [candidate.port.name.as_str(), &candidate.pin.name]);
            return Err(Error::unknown(
                key,
                if input { "input" } else { "output" },
                pattern,
                known,
            ));
        }
        Ok(found)
    }

    /// The member beside `candidate` that is called `member`.
    fn sibling(&self, candidate: &Candidate, member: &str) -> Option<&Candidate<'a>> {
        let name = format!("{}.{member}", candidate.pin.name.rsplit_once('.')?.0);
        self.0.iter().find(|other| other.pin.name == name)
    }

    fn members(&self, input: bool, member: &str) -> Vec<&Candidate<'a>> {
        self.facing(input)
            .filter(|candidate| {
                candidate.pin.name.rsplit_once('.').is_some_and(|(_, own)| own == member)
            })
            .collect()
    }

    fn buses(&self, signature: &Signature) -> Vec<BusPort> {
        // `s_axi_aw_valid_i` is `awvalid`, between `s_axi` and nothing.
        let places = |candidate: &Candidate, signal: &str| {
            let words = &candidate.words;
            let spans = (0..words.len())
                .flat_map(|start| (start + 1..=words.len()).map(move |end| (start, end)));
            let spelt = |&(start, end): &(usize, usize)| {
                let joined = words[start..end].concat();
                joined == signal
                    || (signal.ends_with("sel") && joined.strip_suffix('x') == Some(signal))
            };
            spans
                .filter(spelt)
                .map(|(start, end)| {
                    let around = words[..start]
                        .iter()
                        .chain(&words[end..])
                        .filter(|word| !DIRECTIONS.contains(&word.as_str()));
                    around.cloned().collect::<Vec<_>>().join("_")
                })
                .collect::<Vec<_>>()
        };
        let bus = |name: String| {
            let pins = |input, required: &[&str], optional: &[&str]| {
                let find = |signal: &&str| {
                    let found = self
                        .facing(input)
                        .find(|candidate| places(candidate, signal).contains(&name))?;
                    Some(((*signal).to_owned(), found.pin.clone()))
                };
                required
                    .iter()
                    .map(find)
                    .chain(optional.iter().filter_map(find).map(Some))
                    .collect::<Option<BTreeMap<_, _>>>()
            };
            let inputs = pins(true, signature.inputs, signature.optional_inputs)?;
            let outputs = pins(false, signature.outputs, signature.optional_outputs)?;
            Some(BusPort { protocol: signature.protocol, name, inputs, outputs })
        };
        self.facing(true)
            .flat_map(|candidate| places(candidate, signature.inputs[0]))
            .filter_map(bus)
            .collect()
    }
}

impl Wiring {
    /// The names of the ports with alerts. An audit needs no more, so it needs no clock.
    pub fn alert_ports(design: &Design, entry: &Entry) -> Result<Vec<String>> {
        let mut wiring = Self::default();
        wiring.find_alerts(&Ports::of(design), entry)?;
        Ok(wiring.alerts.iter().map(|(pin, _)| design.ports[pin.port].name.clone()).collect())
    }

    pub fn of(design: &Design, entry: &Entry) -> Result<Self> {
        let ports = Ports::of(design);
        let mut wiring = Self {
            outputs: ports.facing(false).map(|candidate| candidate.pin.clone()).collect(),
            ..Self::default()
        };
        let mut tied = HashMap::new();
        // In a tree, a tie is for the blocks that have its port.
        for (name, value) in entry
            .tie
            .iter()
            .filter(|(name, _)| !entry.is_whole_tree() || ports.named("tie", true, name).is_ok())
        {
            tied.extend(tie(&ports, name, value)?);
        }
        wiring.reset_is_tied = ports
            .facing(true)
            .any(|candidate| tied.contains_key(&candidate.pin.name) && candidate.reset().is_some());
        let untied = ports.facing(true).filter(|candidate| !tied.contains_key(&candidate.pin.name));
        let single = untied.clone().filter(|candidate| candidate.pin.width == 1);
        wiring.find_clocks(
            &ports,
            entry,
            single.clone().filter(|candidate| candidate.port.leaves.len() == 1).collect(),
        )?;
        let single: Vec<_> =
            single.filter(|candidate| !wiring.clocks.contains(&candidate.pin.port)).collect();
        wiring.find_resets(&ports, entry, &single)?;
        wiring.find_buses(&ports, entry, design)?;
        wiring.find_alerts(&ports, entry)?;
        wiring.find_responses(&ports, |pin| tied.contains_key(&pin.name));
        for candidate in untied.filter(|candidate| !wiring.clocks.contains(&candidate.pin.port)) {
            let name = &candidate.pin.name;
            let paired = name
                .rsplit_once('.')
                .and_then(|(_, own)| own.strip_suffix("_n"))
                .and_then(|stem| ports.sibling(candidate, &format!("{stem}_p")));
            // The harness supplies a request's user bits, and what is driven on them inverts those.
            let rest = if name.contains(".a_user") {
                None
            } else {
                candidate.leaf.idle.or(paired.map(|_| 1))
            };
            wiring.rests.extend(rest.map(|rest| (candidate.pin.clone(), rest)));
            if rest.is_none() && !wiring.resets.iter().any(|(reset, _)| *reset == candidate.pin) {
                wiring.free.push(candidate.pin.clone());
            }
        }
        let answered = wiring.responses.iter().flat_map(|response| match response {
            Response::Echo { to, .. } => [to, to],
            Response::Entropy { grant, data, .. } => [grant, data],
        });
        let driven: Vec<_> =
            answered.chain(wiring.buses.iter().flat_map(|bus| bus.inputs.values())).collect();
        wiring.free.retain(|pin| !driven.contains(&pin));
        for candidate in ports.facing(true) {
            let Some(&value) = tied.get(&candidate.pin.name) else { continue };
            let chunk = |shift: u32| {
                let pin = Pin {
                    bit: candidate.pin.bit + u64::from(shift),
                    width: (candidate.pin.width - shift).min(64),
                    ..candidate.pin.clone()
                };
                (pin, (value >> shift) as u64)
            };
            wiring.rests.extend((0..candidate.pin.width.min(128)).step_by(64).map(chunk));
        }
        Ok(wiring)
    }

    fn find_clocks(&mut self, ports: &Ports, entry: &Entry, inputs: Vec<&Candidate>) -> Result<()> {
        let mut clocks: Vec<_> =
            inputs.iter().copied().filter(|candidate| candidate.is_clock()).collect();
        if let Some(name) = &entry.clock {
            clocks.extend(ports.named("clock", true, name)?);
        } else if clocks.is_empty() {
            clocks.extend(
                inputs.iter().filter(|candidate| candidate.port.trigger == Some(Trigger::Clock)),
            );
        }
        self.clocks = clocks.iter().map(|clock| clock.pin.port).collect();
        if self.clocks.is_empty() {
            bail!("no input looks like a clock; name it in `clock`");
        }
        Ok(())
    }

    fn find_resets(&mut self, ports: &Ports, entry: &Entry, inputs: &[&Candidate]) -> Result<()> {
        self.resets = inputs
            .iter()
            .filter_map(|candidate| Some((candidate.pin.clone(), candidate.reset()?)))
            .collect();
        if let Some(spelt) = &entry.reset {
            let name = spelt.trim_start_matches(['!', '~']);
            for main in ports.named("reset", true, name)? {
                let by_name =
                    name.to_lowercase().ends_with('n') || name.to_lowercase().ends_with("_ni");
                self.resets.retain(|(other, _)| *other != main.pin);
                self.resets
                    .push((main.pin.clone(), name != spelt || main.reset().unwrap_or(by_name)));
            }
        }
        Ok(())
    }

    fn find_buses(&mut self, ports: &Ports, entry: &Entry, design: &Design) -> Result<()> {
        let wanted = SIGNATURES
            .iter()
            .filter(|signature| entry.bus.is_none_or(|bus| bus == signature.protocol));
        self.buses = wanted.flat_map(|signature| ports.buses(signature)).collect();
        for bus in &mut self.buses {
            // A subordinate that never looks at a transfer's size takes whole words only.
            bus.inputs.retain(|signal, pin| signal != "hsize" || design.ports[pin.port].used);
        }
        if let Some(name) = &entry.bus_port {
            let stem = words(name)
                .filter(|word| !DIRECTIONS.contains(&word.as_str()))
                .collect::<Vec<_>>()
                .join("_");
            if !self.buses.iter().any(|bus| bus.name == stem) {
                return Err(Error::unknown(
                    "bus-port",
                    "bus port",
                    name,
                    self.buses.iter().map(|bus| bus.name.as_str()),
                ));
            }
            self.buses.retain(|bus| bus.name == stem);
        }
        if let Some(signature) =
            SIGNATURES.iter().find(|signature| entry.bus == Some(signature.protocol))
            && self.buses.is_empty()
        {
            let signals = [signature.inputs, signature.outputs].concat().join(", ");
            bail!(
                "`bus` is \"{}\", but the block has no such port: that needs {signals}, under one prefix",
                signature.protocol
            );
        }
        Ok(())
    }

    fn find_alerts(&mut self, ports: &Ports, entry: &Entry) -> Result<()> {
        let quiet = |candidate: &Candidate| (candidate.pin.clone(), candidate.quiet());
        if let Some(names) = &entry.alerts {
            for spelt in names {
                let name = spelt.trim_start_matches(['!', '~']);
                let low =
                    |candidate: &Candidate| (candidate.pin.clone(), ones(candidate.pin.width));
                self.alerts.extend(
                    ports
                        .named("alerts", false, name)?
                        .into_iter()
                        .map(|alert| if name == spelt { quiet(alert) } else { low(alert) }),
                );
            }
            return Ok(());
        }
        // From the surest sign to the weakest: a differential pair, the word, a synonym on its own.
        let signs: [&dyn Fn(&Candidate) -> bool; 3] = [
            &|candidate| ports.sibling(candidate, "alert_p").is_some(),
            &|candidate| {
                candidate.port.struct_name.is_none()
                    && !candidate.pin.name.contains('.')
                    && candidate.words.iter().any(|word| word == "alert" || word == "alerts")
            },
            &|candidate| {
                candidate.port.struct_name.is_none()
                    && matches!(
                        candidate.own_words().concat().as_str(),
                        "alarm" | "fault" | "fatal" | "err" | "error" | "fatalerr"
                    )
            },
        ];
        let found = signs.iter().map(|sign| {
            ports.facing(false).filter(|candidate| sign(candidate)).map(quiet).collect::<Vec<_>>()
        });
        self.alerts = found.into_iter().find(|alerts| !alerts.is_empty()).unwrap_or_default();
        Ok(())
    }

    fn find_responses(&mut self, ports: &Ports, tied: impl Fn(&Pin) -> bool) {
        for (alert, ack) in [("alert_p", "ack_p"), ("alert_n", "ack_n")] {
            let pairs = ports
                .members(false, alert)
                .into_iter()
                .zip(ports.members(true, ack))
                .filter(|(_, ack)| !tied(&ack.pin));
            self.responses.extend(pairs.map(|(alert, ack)| Response::Echo {
                from: alert.pin.clone(),
                to: ack.pin.clone(),
            }));
        }
        for (request, grant) in
            ports.members(false, "edn_req").into_iter().zip(ports.members(true, "edn_ack"))
        {
            if let Some(data) = ports.sibling(grant, "edn_bus").filter(|_| !tied(&grant.pin)) {
                self.responses.push(Response::Entropy {
                    request: request.pin.clone(),
                    grant: grant.pin.clone(),
                    data: data.pin.clone(),
                });
            }
        }
    }

    /// The outputs that `pattern`, from `key`, stands for.
    pub fn output(&self, key: &str, pattern: &str) -> Result<Vec<Pin>> {
        let covers = |pin: &&Pin| {
            config::matches(pattern, &pin.name)
                || pin.name.strip_prefix(pattern).is_some_and(|rest| rest.starts_with(['.', '[']))
        };
        let found: Vec<_> = self.outputs.iter().filter(covers).cloned().collect();
        if found.is_empty() {
            Err(Error::unknown(
                key,
                "output",
                pattern,
                self.outputs.iter().map(|pin| pin.name.as_str()),
            ))
        } else {
            Ok(found)
        }
    }

    /// The bus that serves an interface of the spec, which may have `several`.
    pub fn bus_for(&self, interface: Option<&str>, several: bool) -> Result<usize> {
        let named = |bus: &BusPort| match interface {
            Some(interface) => {
                format!("_{}_", bus.name).contains(&format!("_{}_", interface.to_lowercase()))
            }
            None => matches!(bus.name.as_str(), "tl" | "tl_d"),
        };
        let matching: Vec<_> =
            (0..self.buses.len()).filter(|&bus| named(&self.buses[bus])).collect();
        match (&self.buses[..], &matching[..]) {
            ([], _) => bail!(
                "no bus is recognised among the ports: a TL-UL, APB, AHB-Lite or AXI4-Lite port needs its usual signal names under one prefix; or set `bus = \"none\"` and drop `registers`"
            ),
            (_, [bus]) => Ok(*bus),
            ([_], _) if !several => Ok(0),
            (_, []) if several => bail!(
                "the block has no bus port for the spec's interface `{}`",
                interface.unwrap_or_default()
            ),
            (buses, _) => {
                let buses: Vec<_> =
                    buses.iter().map(|bus| format!("`{}` ({})", bus.name, bus.protocol)).collect();
                bail!(
                    "the bus is ambiguous: the registers could be on {}; choose with `bus` or `bus-port`",
                    buses.join(" or ")
                )
            }
        }
    }
}

/// The value of each leaf that a `tie` covers. A number for a struct or array is spread over its bits.
fn tie(ports: &Ports, name: &str, value: &Scalar) -> Result<Vec<(String, u128)>> {
    let Some(number) = config::number(&value.to_string()) else {
        bail!(
            "`tie` gives `{name}` the value {value}, which is no unsigned number of at most 128 bits"
        );
    };
    let leaves = ports.named("tie", true, name)?;
    let mut values = Vec::new();
    for whole in leaves.chunk_by(|a, b| a.pin.port == b.pin.port && !name.contains('*')) {
        let mut rest = number;
        for leaf in whole {
            values.push((
                leaf.pin.name.clone(),
                rest & u128::MAX.unbounded_shr(128_u32.saturating_sub(leaf.pin.width)),
            ));
            rest = rest.unbounded_shr(leaf.pin.width);
        }
        if rest != 0 {
            bail!(
                "`tie` gives `{name}` the value {value}, which does not fit in its {} bits",
                whole.iter().map(|leaf| leaf.pin.width).sum::<u32>()
            );
        }
    }
    Ok(values)
}
