//! Cuts PTX into tokens, skipping comments.

use crate::base::{Error, Result};
use crate::checks::refusal::refuse;

/// A place in the text. A token is a name, a `.word`, a number, a string or any one other character,
/// and is empty at the end.
#[derive(Clone, Copy)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    start: usize,
    end: usize,
}

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

pub(super) fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_ascii_alphabetic() || "_$%".contains(first))
}

/// The value of an integer literal, in any of C's bases.
pub(super) fn integer(token: &str) -> Option<u64> {
    let (digits, radix) = match token.strip_suffix('U').unwrap_or(token).as_bytes() {
        [b'0', b'x' | b'X', rest @ ..] => (rest, 16),
        [b'0', b'b' | b'B', rest @ ..] => (rest, 2),
        all @ [b'0', ..] => (all, 8),
        all => (all, 10),
    };
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

/// The size and the bits of a float that is written as `0f3F800000` or `0d3FF0000000000000`.
pub(super) fn float_bits(token: &str) -> Option<(u64, u64)> {
    let bytes = match (token.get(..2)?, token.len()) {
        ("0f" | "0F", 10) => 4,
        ("0d" | "0D", 18) => 8,
        _ => return None,
    };
    Some((bytes, u64::from_str_radix(&token[2..], 16).ok()?))
}

/// The length of the blanks and comments at the start.
fn blank_length(text: &str) -> usize {
    let mut at = 0;
    loop {
        let after = |end: &str| text[at + 2..].find(end).map(|found| at + 2 + found + end.len());
        at = match &text.as_bytes()[at..] {
            [b' ' | b'\t'..=b'\r' | 0, ..] => at + 1,
            // A byte order mark.
            [0xEF, 0xBB, 0xBF, ..] => at + 3,
            [b'/', b'/', ..] => after("\n").unwrap_or(text.len()),
            [b'/', b'*', ..] => after("*/").unwrap_or(text.len()),
            _ => return at,
        };
    }
}

fn token_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let Some(&first) = bytes.first() else { return 0 };
    let is_number = first.is_ascii_digit();
    if !is_name_byte(first) && !matches!(first, b'%' | b'.' | b'"') {
        return text.chars().next().map_or(0, char::len_utf8);
    }
    let mut at = 1;
    loop {
        at += match &bytes[at..] {
            [b'"', ..] if first == b'"' => return at + 1,
            [b'\\', b'"' | b'\\', ..] if first == b'"' => 2,
            [byte, ..] if first == b'"' && *byte != b'\n' => 1,
            [b':', b':', ..] if first == b'.' => 2,
            [b'.', ..] if is_number => 1,
            [b'e' | b'E', b'+' | b'-', ..] if is_number && is_decimal(&bytes[..at]) => 2,
            [byte, ..] if is_name_byte(*byte) => 1,
            _ => return at,
        };
    }
}

fn is_decimal(bytes: &[u8]) -> bool {
    bytes.iter().rev().all(|byte| byte.is_ascii_digit() || *byte == b'.')
}

impl<'a> Lexer<'a> {
    pub(super) fn at(text: &'a str, position: usize) -> Self {
        let start = position + blank_length(&text[position..]);
        Self { text, start, end: start + token_length(&text[start..]) }
    }

    pub(super) fn position(&self) -> usize {
        self.start
    }

    pub(super) fn peek(&self) -> &'a str {
        &self.text[self.start..self.end]
    }

    pub(super) fn take(&mut self) -> &'a str {
        let token = self.peek();
        *self = Self::at(self.text, self.end);
        token
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let is_there = self.peek() == token;
        if is_there {
            self.take();
        }
        is_there
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub(super) fn name(&mut self) -> Result<&'a str> {
        if is_name(self.peek()) { Ok(self.take()) } else { Err(self.unexpected()) }
    }

    /// Takes a `.word` if one is next, and gives it without its dot.
    pub(super) fn word(&mut self) -> Option<&'a str> {
        self.peek().starts_with('.').then(|| &self.take()[1..])
    }

    pub(super) fn number<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let value = integer(self.peek()).and_then(|value| value.try_into().ok());
        let value = value.ok_or_else(|| self.unexpected())?;
        self.take();
        Ok(value)
    }

    /// Goes past the next `token`.
    pub(super) fn skip_past(&mut self, token: &str) -> Result<()> {
        while !self.eat(token) {
            if self.take().is_empty() {
                return Err(self.unexpected());
            }
        }
        Ok(())
    }

    /// Goes past the `}` that closes a `{` which was just taken.
    pub(super) fn skip_block(&mut self) -> Result<()> {
        let mut depth = 1_usize;
        while depth > 0 {
            match self.take() {
                "{" => depth += 1,
                "}" => depth -= 1,
                "" => return Err(self.unexpected()),
                _ => {}
            }
        }
        Ok(())
    }

    #[cold]
    pub(super) fn unexpected(&self) -> Error {
        let line = 1 + self.text[..self.start].bytes().filter(|&byte| byte == b'\n').count();
        match self.peek() {
            "" => refuse("PTX that ends too early", None),
            token => refuse(format_args!("`{token:.80}` on line {line} of the PTX"), None),
        }
    }
}
