//! The SystemVerilog around a block, from `templates/`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use minijinja::Environment;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::{self, Scalar};
use crate::error::bail;
use crate::netlist::{Port, Variable};
use crate::{Entry, Result, cache, sources};

/// The module around the block.
pub(crate) const HARNESS: &str = "leak_harness";

fn is_simple(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub(super) fn render(template: &str, values: Value) -> String {
    let mut environment = Environment::new();
    // An escaped identifier ends at the first blank, and may hold anything else.
    environment.add_filter("identifier", |name: &str| {
        if is_simple(name) {
            name.to_owned()
        } else {
            format!("\\{} ", name.replace(char::is_whitespace, "_"))
        }
    });
    environment
        .render_str(template, minijinja::value::Serde(values))
        .expect("the templates are well formed")
        + "\n"
}

/// How the block is instantiated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Instantiation {
    top: String,
    /// Each value is a SystemVerilog expression.
    parameters: Vec<(String, String)>,
    /// (interface, port)
    interfaces: Vec<(String, String)>,
}

impl Instantiation {
    pub fn new(top: &str, entry: &Entry, interfaces: Vec<(String, String)>) -> Result<Self> {
        let mut parameters = Vec::new();
        for (name, value) in &entry.parameters {
            if !is_simple(name) {
                bail!("`parameters` names `{name}`, which is no identifier");
            }
            let expression = match value {
                Scalar::Text(text)
                    if text.contains('\'')
                        && config::number(text).is_some()
                        && text
                            .split('\'')
                            .next()
                            .is_some_and(|size| size.bytes().all(|byte| byte.is_ascii_digit())) =>
                {
                    text.clone()
                }
                Scalar::Text(text)
                    if text
                        .split_once("::")
                        .is_some_and(|(package, item)| is_simple(package) && is_simple(item)) =>
                {
                    text.clone()
                }
                Scalar::Text(text) => format!(
                    "\"{}\"",
                    text.bytes().map(|byte| format!("\\{byte:03o}")).collect::<String>()
                ),
                Scalar::Number(number) if *number > i32::MAX.into() => format!("64'd{number}"),
                other => other.to_string(),
            };
            parameters.push((name.clone(), expression));
        }
        Ok(Self { top: top.to_owned(), parameters, interfaces })
    }

    /// The packages and interfaces that the instantiation itself refers to.
    pub fn needs(&self) -> impl Iterator<Item = &str> {
        let packages =
            self.parameters.iter().filter_map(|(_, value)| Some(value.split_once("::")?.0));
        packages.chain(self.interfaces.iter().map(|(interface, _)| interface.as_str()))
    }

    /// A module that instantiates the block and connects nothing, to learn its ports from.
    pub fn probe(&self) -> String {
        self.module("leak_probe", Vec::new(), Vec::new())
    }

    /// The module that is simulated. `clocks` are indices of `ports`.
    pub(super) fn harness(
        &self,
        ports: &[Port],
        clocks: &[usize],
        packages: &[(String, PathBuf)],
    ) -> Result<String> {
        let (mut described, mut connections) = (Vec::new(), Vec::new());
        for (index, port) in ports.iter().enumerate() {
            let clock = clocks.contains(&index);
            let wire = if clock { "clk".to_owned() } else { format!("p{index}") };
            let request = request(port, packages)?;
            if !port.in_interface {
                connections.push((
                    port.name.clone(),
                    if request.is_some() { format!("{wire}_protected") } else { wire.clone() },
                ));
            }
            described.push(json!({
                "clock": clock,
                "wire": wire,
                "request": request,
                "direction": if port.input { "input" } else { "output" },
                "before": port.declaration.0,
                "after": port.declaration.1,
                "member": port.name.split_once('.').filter(|_| port.in_interface),
            }));
        }
        Ok(self.module(HARNESS, described, connections))
    }

    fn module(
        &self,
        name: &str,
        ports: Vec<Value>,
        mut connections: Vec<(String, String)>,
    ) -> String {
        connections.extend(self.interfaces.iter().map(|(_, port)| (port.clone(), port.clone())));
        let values = json!({
            "name": name,
            "ports": ports,
            "connections": connections,
            "top": self.top,
            "parameters": self.parameters,
            "interfaces": self.interfaces,
        });
        render(include_str!("../../templates/harness.sv"), values)
    }
}

/// How to protect a TL-UL request, if `port` is one. The user bits and codes differ by version.
fn request(port: &Port, packages: &[(String, PathBuf)]) -> Result<Option<Value>> {
    let has = |member: &str| {
        port.leaves.iter().any(|leaf| leaf.part.name[port.name.len()..].starts_with(member))
    };
    let Some(name) =
        port.struct_name.as_ref().filter(|_| port.input && has(".a_valid") && has(".a_user"))
    else {
        return Ok(None);
    };
    let Some((package, path)) =
        packages.iter().find(|(package, _)| name.split("::").next() == Some(package))
    else {
        return Ok(None);
    };
    let text = cache::read_text(path)?;
    let item = |item: &str| {
        sources::tokens(&text).any(|token| token == item).then(|| format!("{package}::{item}"))
    };
    let codes = [("cmd_intg", "get_cmd_intg", ""), ("data_intg", "get_data_intg", ".a_data")];
    let codes = codes.into_iter().filter(|(member, ..)| has(&format!(".a_user.{member}")));
    let codes: Vec<_> = codes
        .filter_map(|(member, function, argument)| Some((member, item(function)?, argument)))
        .collect();
    Ok(Some(
        json!({ "type": name, "codes": codes, "user": item("TL_A_USER_DEFAULT").unwrap_or_else(|| "'0".into()) }),
    ))
}

/// Verilator's configuration: which variables stay visible, and which can be forced.
pub(super) fn configuration<'a>(
    visible: impl Iterator<Item = &'a Variable>,
    forceable: &'a [Variable],
) -> String {
    // Patterns are quoted without escapes, so a wildcard stands in for each odd character.
    let pattern = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "*");
    let key = |variable: &Variable| {
        (pattern(&variable.module), pattern(variable.signal.rsplit('.').next().unwrap_or_default()))
    };
    let visible: BTreeSet<_> = visible.chain(forceable).map(key).collect();
    let forceable: BTreeSet<_> = forceable.iter().map(key).collect();
    render(
        include_str!("../../templates/harness.vlt"),
        json!({ "visible": visible, "forceable": forceable }),
    )
}
