//! The options of `#[contract]`, `#[cache_bound]` and the assertions, and their JSON.

use std::fmt::Write;

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Ident, Lit, LitStr, Result, Token, bracketed, parenthesized};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Contract,
    Cache,
}

const COMMON: [&str; 4] = ["opt_levels", "cpus", "allow", "expect"];
/// The options of a cache bound that are strings, with their values where those are fixed.
const CACHE: [(&str, &[&str]); 4] = [
    ("observer", &["line-trace", "misses", "hit-miss", "occupancy", "final-lines"]),
    ("cache", &[]),
    ("accesses", &["all", "data"]),
    ("layout", &["any-offset", "linked"]),
];
const OPT_LEVELS: [&str; 6] = ["0", "1", "2", "3", "s", "z"];
const CPUS: [&str; 5] = ["native", "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"];

/// One attribute or assertion.
pub struct Check {
    pub kind: Kind,
    pub span: Span,
    /// The last part of the test's name, before its variant.
    pub name: String,
    pub max_bits: Option<TokenStream>,
    pub opt_levels: Vec<String>,
    pub cpus: Vec<String>,
    pub expect: Option<LitStr>,
    allow: Vec<String>,
    /// What only this kind's runner reads, as keys and JSON values.
    options: Vec<(&'static str, String)>,
}

impl Check {
    pub fn parse(kind: Kind, span: Span, input: ParseStream) -> Result<Self> {
        let mut check = Self {
            kind,
            span,
            name: String::new(),
            max_bits: None,
            opt_levels: Vec::new(),
            cpus: Vec::new(),
            expect: None,
            allow: Vec::new(),
            options: Vec::new(),
        };
        let mut known = COMMON.to_vec();
        if kind == Kind::Cache {
            check.name = "cache-line-trace".into();
            known.push("max_bits");
            known.extend(CACHE.map(|(key, _)| key));
        } else {
            check.name = "constant-time".into();
            if input.peek(LitStr) {
                let name: LitStr = input.parse()?;
                (check.name, check.span) = (name.value(), name.span());
                separator(input)?;
            }
            check.options.push(("contract", json(&check.name)));
        }
        let mut seen = Vec::new();
        while !input.is_empty() {
            let key = input.call(Ident::parse_any)?;
            let name = one_of("option", key.to_string(), key.span(), &known)?;
            if name == "allow" {
                check.allow.push(allowance(&key, input)?);
            } else {
                once(&mut seen, &name, key.span())?;
                input.parse::<Token![=]>()?;
                check.set(&name, input)?;
            }
            separator(input)?;
        }
        Ok(check)
    }

    fn set(&mut self, key: &str, input: ParseStream) -> Result<()> {
        match key {
            "opt_levels" => self.opt_levels = list(input, opt_level)?,
            "cpus" => self.cpus = list(input, cpu)?,
            "max_bits" => self.max_bits = Some(expression(input)?),
            "expect" => {
                let value: LitStr = input.parse()?;
                one_of("expectation", value.value(), value.span(), &["leak"])?;
                self.expect = Some(value);
            }
            _ => {
                let literal: LitStr = input.parse()?;
                let value = literal.value();
                let (key, known) = CACHE.into_iter().find(|(name, _)| *name == key).unwrap();
                if !known.is_empty() {
                    one_of(key, value.clone(), literal.span(), known)?;
                }
                if key == "observer" {
                    self.name = format!("cache-{value}");
                }
                self.options.push((key, json(&value)));
            }
        }
        Ok(())
    }

    /// The bound's tokens.
    pub fn required_max_bits(&self) -> Result<&TokenStream> {
        let missing =
            || Error::new(self.span, "a cache bound needs `max_bits`, as in `max_bits = 4`");
        self.max_bits.as_ref().ok_or_else(missing)
    }

    /// Records an attribute's bound, which is read without running anything.
    pub fn record_max_bits(&mut self) -> Result<()> {
        let tokens = self.required_max_bits()?;
        let bits = match syn::parse2(tokens.clone()) {
            Ok(Lit::Int(number)) => number.base10_parse::<f64>().ok(),
            Ok(Lit::Float(number)) => number.base10_parse().ok(),
            _ => None,
        };
        let bits = bits.filter(|bits| bits.is_finite() && *bits >= 0.0).ok_or_else(|| {
            Error::new_spanned(tokens, "`max_bits` must be a literal number, and not negative")
        })?;
        self.options.push(("max_bits", format!("{bits:?}")));
        Ok(())
    }

    /// The endings of its tests' names.
    pub fn variants(&self) -> Vec<(&str, &str)> {
        fn named(list: &[String]) -> Vec<&str> {
            if list.len() > 1 { list.iter().map(String::as_str).collect() } else { vec![""] }
        }
        let cpus = named(&self.cpus);
        let levels = named(&self.opt_levels).into_iter();
        levels.flat_map(|level| cpus.iter().map(move |&cpu| (level, cpu))).collect()
    }

    pub fn json(&self) -> String {
        object([
            ("kind", json(if self.kind == Kind::Cache { "cache" } else { "contract" })),
            ("name", json(&self.name)),
            ("opt_levels", array(self.opt_levels.iter().map(|level| json(level)))),
            ("cpus", array(self.cpus.iter().map(|cpu| json(cpu)))),
            ("allow", array(self.allow.iter().cloned())),
            ("expect_leak", self.expect.is_some().to_string()),
            ("options", object(self.options.iter().cloned())),
        ])
    }
}

pub fn separator(input: ParseStream) -> Result<()> {
    if input.is_empty() { Ok(()) } else { input.parse::<Token![,]>().map(drop) }
}

/// The tokens up to the next comma.
pub fn expression(input: ParseStream) -> Result<TokenStream> {
    let mut tokens = TokenStream::new();
    while !input.is_empty() && !input.peek(Token![,]) {
        tokens.extend([input.parse::<TokenTree>()?]);
    }
    if tokens.is_empty() { Err(input.error("expected a value")) } else { Ok(tokens) }
}

fn one_of(what: &str, value: String, span: Span, known: &[&str]) -> Result<String> {
    if known.contains(&value.as_str()) {
        return Ok(value);
    }
    let known = known.join("`, `");
    Err(Error::new(span, format!("unknown {what} `{value}`; expected one of `{known}`")))
}

fn once(seen: &mut Vec<String>, value: &str, span: Span) -> Result<()> {
    if seen.iter().any(|earlier| earlier == value) {
        return Err(Error::new(span, format!("`{value}` is given twice")));
    }
    seen.push(value.into());
    Ok(())
}

fn list(input: ParseStream, item: fn(&Lit) -> Result<String>) -> Result<Vec<String>> {
    let content;
    let brackets = bracketed!(content in input);
    let mut items = Vec::new();
    while !content.is_empty() {
        let literal: Lit = content.parse()?;
        once(&mut items, &item(&literal)?, literal.span())?;
        separator(&content)?;
    }
    if items.is_empty() {
        return Err(Error::new(brackets.span.join(), "an empty list would check nothing"));
    }
    Ok(items)
}

fn opt_level(literal: &Lit) -> Result<String> {
    let level = match literal {
        Lit::Int(number) => number.base10_digits().into(),
        Lit::Str(text) => text.value(),
        _ => return Err(Error::new(literal.span(), "expected 0 to 3, \"s\" or \"z\"")),
    };
    one_of("opt-level", level, literal.span(), &OPT_LEVELS)
}

/// The runner checks the extras, as it alone knows them.
fn cpu(literal: &Lit) -> Result<String> {
    let Lit::Str(text) = literal else {
        return Err(Error::new(literal.span(), "expected a string, such as \"x86-64-v3\""));
    };
    let level = text.value();
    let baseline = level.split('+').next().unwrap_or_default().trim();
    one_of("CPU level", baseline.into(), text.span(), &CPUS)?;
    Ok(level)
}

/// `(KIND, within = GLOB, reason = TEXT)`, as JSON.
fn allowance(keyword: &Ident, input: ParseStream) -> Result<String> {
    let content;
    parenthesized!(content in input);
    let kind = content.call(Ident::parse_any)?;
    let kinds = ["branch", "address", "latency", "value"];
    let kind = one_of("kind of leak", kind.to_string(), kind.span(), &kinds)?;
    separator(&content)?;
    let (mut place, mut reason) = (None, None);
    while !content.is_empty() {
        let key = content.call(Ident::parse_any)?;
        let name = one_of("key", key.to_string(), key.span(), &["within", "under", "reason"])?;
        content.parse::<Token![=]>()?;
        let value: LitStr = content.parse()?;
        if value.value().trim().is_empty() {
            return Err(Error::new(value.span(), format!("`{name}` cannot be empty")));
        }
        let slot = if name == "reason" { &mut reason } else { &mut place };
        if let Some((earlier, _)) = slot.replace((name, value.value())) {
            return Err(Error::new(key.span(), format!("this allowance already has `{earlier}`")));
        }
        separator(&content)?;
    }
    let needs = |what| Error::new(keyword.span(), format!("an allowance needs {what}"));
    let (scope, pattern) = place.ok_or_else(|| needs("`within = \"...\"` or `under = \"...\"`"))?;
    let (_, reason) = reason.ok_or_else(|| needs("`reason = \"...\"`"))?;
    let fields = [("kind", kind), ("scope", scope), ("pattern", pattern), ("reason", reason)];
    Ok(object(fields.map(|(key, value)| (key, json(&value)))))
}

/// Parses all of `tokens` as a check's options.
pub fn parse(kind: Kind, span: Span, tokens: TokenStream) -> Result<Check> {
    (|input: ParseStream| Check::parse(kind, span, input)).parse2(tokens)
}

pub fn json(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' | '\0'..' ' => write!(quoted, "\\u{:04x}", character as u32).unwrap(),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

pub fn array(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(","))
}

pub fn object(fields: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let fields = fields.into_iter().map(|(key, value)| format!("\"{key}\":{value}"));
    format!("{{{}}}", Vec::from_iter(fields).join(","))
}
