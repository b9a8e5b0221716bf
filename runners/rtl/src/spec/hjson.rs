//! An Hjson reader that keeps line numbers.
//!
//! The published readers give no positions, and reject the unquoted `0xf5` of real specs.
//! Every scalar stays text: its meaning depends on its key.

/// Nesting past this is refused, so that a hostile file cannot exhaust the stack.
const MAX_DEPTH: usize = 100;

#[derive(Debug)]
pub(super) struct Value {
    pub line: u32,
    pub kind: Kind,
}

#[derive(Debug)]
pub(super) enum Kind {
    Text(String),
    List(Vec<Value>),
    Table(Vec<(String, Value)>),
}

/// A line, and what is wrong there.
pub(super) type Fault = (u32, String);

impl Value {
    pub fn entries(&self) -> &[(String, Value)] {
        if let Kind::Table(entries) = &self.kind { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.entries().iter().rev().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Kind::Text(text) = &self.kind { Some(text) } else { None }
    }

    /// A scalar under `key`. An unquoted one runs to the end of its line, comma and all.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_text().map(|text| text.trim_end_matches([',', ' ']))
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.text(key).map(|text| text.eq_ignore_ascii_case("true"))
    }

    pub fn items(&self) -> &[Value] {
        if let Kind::List(items) = &self.kind { items } else { &[] }
    }

    pub fn list(&self, key: &str) -> &[Value] {
        self.get(key).map_or(&[], Value::items)
    }
}

pub(super) fn parse(text: &str) -> Result<Value, Fault> {
    let mut reader = Reader { rest: text, line: 1 };
    reader.skip_blanks();
    let value = if reader.rest.starts_with(['{', '[']) {
        reader.value(0)?
    } else {
        Value { line: 1, kind: reader.table(None, 0)? }
    };
    reader.skip_blanks();
    if reader.rest.is_empty() { Ok(value) } else { reader.fault("text follows the closing brace") }
}

struct Reader<'a> {
    rest: &'a str,
    line: u32,
}

impl<'a> Reader<'a> {
    fn fault<T>(&self, message: &str) -> Result<T, Fault> {
        Err((self.line, message.to_owned()))
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.line += taken.bytes().filter(|&byte| byte == b'\n').count() as u32;
        self.rest = rest;
        taken
    }

    fn eat(&mut self, token: char) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn line_length(&self) -> usize {
        self.rest.find('\n').unwrap_or(self.rest.len())
    }

    fn skip_blanks(&mut self) {
        loop {
            self.take(self.rest.len() - self.rest.trim_start().len());
            if self.rest.starts_with('#') || self.rest.starts_with("//") {
                self.take(self.line_length());
            } else if self.rest.starts_with("/*") {
                self.take(self.rest.find("*/").map_or(self.rest.len(), |end| end + 2));
            } else {
                return;
            }
        }
    }

    /// Skips a separator, and tells whether the list or table ends here.
    fn closes(&mut self, closer: Option<char>) -> Result<bool, Fault> {
        self.skip_blanks();
        self.eat(',');
        self.skip_blanks();
        match closer {
            Some(closer) if self.rest.is_empty() => {
                self.fault(&format!("the file ends before a `{closer}`"))
            }
            Some(closer) => Ok(self.eat(closer)),
            None => Ok(self.rest.is_empty()),
        }
    }

    fn table(&mut self, closer: Option<char>, depth: usize) -> Result<Kind, Fault> {
        let mut entries = Vec::new();
        while !self.closes(closer)? {
            let key = if self.rest.starts_with(['"', '\'']) {
                self.quoted()?
            } else {
                let end = self.rest.find(|c: char| c.is_whitespace() || ":,{}[]".contains(c));
                self.take(end.unwrap_or(self.rest.len())).to_owned()
            };
            self.skip_blanks();
            if !self.eat(':') {
                return self.fault("expected a key and `:`");
            }
            entries.push((key, self.value(depth + 1)?));
        }
        Ok(Kind::Table(entries))
    }

    fn value(&mut self, depth: usize) -> Result<Value, Fault> {
        self.skip_blanks();
        let line = self.line;
        let kind = if depth > MAX_DEPTH {
            return self.fault("lists and tables nest more than 100 deep");
        } else if self.eat('{') {
            self.table(Some('}'), depth)?
        } else if self.eat('[') {
            let mut items = Vec::new();
            while !self.closes(Some(']'))? {
                items.push(self.value(depth + 1)?);
            }
            Kind::List(items)
        } else if let Some(body) = self.rest.strip_prefix("'''") {
            let Some(end) = body.find("'''") else { return self.fault("this ''' is never closed") };
            self.take(end + 6);
            Kind::Text(body[..end].trim().to_owned())
        } else if self.rest.starts_with(['"', '\'']) {
            Kind::Text(self.quoted()?)
        } else if self.rest.is_empty() || self.rest.starts_with([',', ':', '}', ']']) {
            return self.fault("expected a value");
        } else {
            Kind::Text(self.unquoted().to_owned())
        };
        Ok(Value { line, kind })
    }

    /// A number or keyword ends at punctuation or a comment; any other text, with its line.
    fn unquoted(&mut self) -> &'a str {
        let line = &self.rest[..self.line_length()];
        let word = line[..line.find([',', '}', ']', '#', '/']).unwrap_or(line.len())].trim_end();
        let literal = matches!(word, "true" | "false" | "null")
            || word.parse::<f64>().is_ok()
            || crate::config::number(word).is_some();
        let divided = line[word.len()..]
            .trim_start()
            .strip_prefix('/')
            .is_some_and(|rest| !rest.starts_with(['/', '*']));
        self.take(if literal && !divided { word.len() } else { line.trim_end().len() })
    }

    fn quoted(&mut self) -> Result<String, Fault> {
        let mut characters = self.rest.char_indices();
        let quote = characters.next().map(|(_, quote)| quote);
        let mut text = String::new();
        while let Some((at, character)) = characters.next() {
            match character {
                '\\' => text.extend(characters.next().map(|(_, escaped)| escaped)),
                _ if Some(character) == quote => {
                    self.take(at + 1);
                    return Ok(text);
                }
                _ => text.push(character),
            }
        }
        self.fault("this string is never closed")
    }
}
