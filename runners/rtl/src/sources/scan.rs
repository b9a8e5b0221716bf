//! What a SystemVerilog file defines and uses, from its tokens alone.
//!
//! This only chooses the files to hand to Verilator. It may find too much, and what it misses is
//! added when Verilator asks for it.

/// Ports and types whose presence suggests that a module sits on a bus.
const BUS_WORDS: [&str; 7] =
    ["psel", "htrans", "awvalid", "a_valid", "tl_h2d_t", "apb", "axi4lite"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Module,
    Interface,
    Package,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Instance,
    Package,
    Include,
}

#[derive(Debug, PartialEq)]
pub(super) struct Use {
    pub need: Need,
    pub name: String,
    /// The macros that must be defined, or not, for this text to count.
    pub conditions: Vec<(String, bool)>,
}

#[derive(Debug, Default)]
pub(super) struct Scan {
    pub units: Vec<(Unit, String)>,
    pub macros: Vec<String>,
    pub uses: Vec<Use>,
    /// The modules whose header mentions a bus.
    pub on_bus: Vec<String>,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

/// Words, directives, strings, `::` and single characters, without comments.
pub(crate) fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_ascii_start();
            let bytes = rest.as_bytes();
            let (length, comment) = match bytes {
                [] => return None,
                [b'/', b'/', ..] => (rest.find('\n').unwrap_or(rest.len()), true),
                [b'/', b'*', ..] => (rest[2..].find("*/").map_or(rest.len(), |end| end + 4), true),
                [b':', b':', ..] | [b'`', b'"' | b'`', ..] => (2, false),
                [b'"', ..] => {
                    let mut end = 1;
                    while end < bytes.len() && !matches!(bytes[end], b'"' | b'\n') {
                        end += if bytes[end] == b'\\' { 2 } else { 1 };
                    }
                    (end + 1, false)
                }
                [first, tail @ ..] if is_word(*first) || *first == b'`' => {
                    (1 + tail.iter().take_while(|&&byte| is_word(byte)).count(), false)
                }
                _ => (1, false),
            };
            let token;
            (token, rest) = rest.split_at(rest.ceil_char_boundary(length));
            if !comment {
                return Some(token);
            }
        }
    })
}

/// The text with a space between tokens, and no comments.
pub(crate) fn without_comments(text: &str) -> String {
    tokens(text).collect::<Vec<_>>().join(" ")
}

/// The tokens from a module's name to the end of its ports.
fn header<'a>(tokens: &'a [&'a str]) -> &'a [&'a str] {
    let mut importing = false;
    let end = tokens.iter().position(|&token| match token {
        "import" => {
            importing = true;
            false
        }
        ";" => !std::mem::take(&mut importing),
        _ => false,
    });
    &tokens[..end.unwrap_or(tokens.len())]
}

/// The ports of `module` whose type `is_interface`, as (interface, port).
pub(super) fn interface_ports(
    text: &str,
    module: &str,
    is_interface: impl Fn(&str) -> bool,
) -> Vec<(String, String)> {
    let tokens: Vec<_> = tokens(text).collect();
    let Some(start) = tokens.windows(2).position(|pair| pair == ["module", module]) else {
        return Vec::new();
    };
    let header = header(&tokens[start..]);
    let port = |at: usize| match header[at..] {
        ["(" | ",", kind, ".", _, port, ..] | ["(" | ",", kind, port, ..]
            if is_name(port) && is_interface(kind) =>
        {
            Some((kind.to_owned(), port.to_owned()))
        }
        _ => None,
    };
    (0..header.len()).filter_map(port).collect()
}

pub(super) fn scan(text: &str) -> Scan {
    let tokens: Vec<_> = tokens(text).collect();
    let mut scan = Scan::default();
    // For each open `ifdef, the conditions of its current branch.
    let mut branches: Vec<Vec<(String, bool)>> = Vec::new();
    let mut seen = std::collections::HashSet::new();
    for at in 0..tokens.len() {
        let previous = at.checked_sub(1).map_or("", |before| tokens[before]);
        let (need, name) = match tokens[at..] {
            [test @ ("`ifdef" | "`ifndef"), name, ..] => {
                branches.push(vec![(name.to_owned(), test == "`ifdef")]);
                continue;
            }
            [turn @ ("`elsif" | "`else"), name, ..] => {
                if let Some(branch) = branches.last_mut() {
                    branch.last_mut().into_iter().for_each(|taken| taken.1 = !taken.1);
                    branch.extend((turn == "`elsif").then(|| (name.to_owned(), true)));
                }
                continue;
            }
            ["`endif", ..] => {
                branches.pop();
                continue;
            }
            ["`define", name, ..] => {
                scan.macros.push(name.to_owned());
                continue;
            }
            [
                keyword @ ("module" | "macromodule" | "primitive" | "interface" | "package"),
                "automatic" | "static",
                name,
                ..,
            ]
            | [
                keyword @ ("module" | "macromodule" | "primitive" | "interface" | "package"),
                name,
                ..,
            ] => {
                let unit = match keyword {
                    "interface" => Unit::Interface,
                    "package" => Unit::Package,
                    _ => Unit::Module,
                };
                if is_name(name)
                    && !matches!(previous, "virtual" | "extern" | "(" | ",")
                    && name != "class"
                {
                    scan.units.push((unit, name.to_owned()));
                    let ports = header(&tokens[at..]).join(" ").to_lowercase();
                    if unit == Unit::Module && BUS_WORDS.iter().any(|word| ports.contains(word)) {
                        scan.on_bus.push(name.to_owned());
                    }
                }
                continue;
            }
            ["`include", name, ..] if name.starts_with('"') => {
                (Need::Include, name.trim_matches('"'))
            }
            [name, "::", ..] if is_name(name) => (Need::Package, name),
            [name, "#", ..] if is_name(name) => (Need::Instance, name),
            [name, instance, "(" | "[", ..] | [name, ".", _, instance, "," | ")", ..]
                if is_name(name) && is_name(instance) =>
            {
                (Need::Instance, name)
            }
            _ => continue,
        };
        if matches!(previous, "module" | "." | ":") && need == Need::Instance {
            continue;
        }
        let conditions = branches.concat();
        if seen.insert((name, need as u8, conditions.clone())) {
            scan.uses.push(Use { need, name: name.to_owned(), conditions });
        }
    }
    scan
}
