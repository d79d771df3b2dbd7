//! Splits C++ into preprocessing tokens. It never fails: NVRTC judges what is valid.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub(crate) text: &'a str,
    pub(crate) start: usize,
}

impl Token<'_> {
    pub(crate) fn span(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }
}

/// A token takes many times the memory of its text, so no more than about this many are held.
pub(crate) const MAX_LINE_TOKENS: usize = 1 << 16;

/// The non-empty logical lines of `source`, without comments and with continuations joined.
///
/// A line of over [`MAX_LINE_TOKENS`] comes in parts, of which only the first can be a directive.
pub(crate) fn lines(source: &str) -> impl Iterator<Item = Vec<Token<'_>>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        while position < source.len() {
            let (start, rest) = (position, &source[position..]);
            if rest.starts_with('\n') && !line.is_empty() {
                break;
            }
            if let Some(length) = blank_length(rest) {
                position += length;
                continue;
            }
            if line.len() >= MAX_LINE_TOKENS && !rest.starts_with(['#', '%']) {
                break;
            }
            position += header_name_length(&line, rest).unwrap_or_else(|| token_length(rest));
            line.push(Token { text: &source[start..position], start });
        }
        (!line.is_empty()).then_some(line)
    })
}

pub(crate) fn is_directive(line: &[Token<'_>]) -> bool {
    line.first().is_some_and(|token| matches!(token.text, "#" | "%:"))
}

pub(crate) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn blank_length(rest: &str) -> Option<usize> {
    match rest.as_bytes() {
        [b' ' | b'\t' | b'\n' | 0x0b | 0x0c, ..] => Some(1),
        [b'\\', b'\n', ..] => Some(2),
        [b'/', b'*', ..] => Some(rest[2..].find("*/").map_or(rest.len(), |end| end + 4)),
        [b'/', b'/', ..] => {
            let mut ends = rest.match_indices('\n').map(|(end, _)| end);
            Some(ends.find(|&end| !rest[..end].ends_with('\\')).unwrap_or(rest.len()))
        }
        _ => None,
    }
}

/// A header name has no escapes or comments inside, so it needs its own rule.
fn header_name_length(line: &[Token<'_>], rest: &str) -> Option<usize> {
    let close = match rest.as_bytes()[0] {
        b'<' => '>',
        b'"' => '"',
        _ => return None,
    };
    let expected = match line {
        [_, word] if matches!(word.text, "include" | "include_next") => is_directive(line),
        [.., word, open] => word.text.starts_with("__has_include") && open.text == "(",
        _ => false,
    };
    if !expected {
        return None;
    }
    let end = 1 + rest[1..].find([close, '\n'])?;
    rest[end..].starts_with(close).then_some(end + 1)
}

fn token_length(rest: &str) -> usize {
    let bytes = rest.as_bytes();
    match bytes {
        [b'"' | b'\'', ..] => quoted_length(bytes),
        [b'0'..=b'9', ..] => {
            bytes.iter().take_while(|&&b| is_word_byte(b) || matches!(b, b'.' | b'\'')).count()
        }
        [first, ..] if is_word_byte(*first) => {
            let length = bytes.iter().take_while(|&&byte| is_word_byte(byte)).count();
            let (word, after) = rest.split_at(length);
            let may_be_raw = matches!(word, "R" | "LR" | "uR" | "UR" | "u8R");
            length + if may_be_raw { raw_string_length(after).unwrap_or(0) } else { 0 }
        }
        [b'.', b'.', b'.', ..] => 3,
        [b'#', b'#', ..] | [b':', b':', ..] | [b'%', b':', ..] => 2,
        _ => 1,
    }
}

/// An unclosed quote, as in `#error don't`, ends with its line.
fn quoted_length(bytes: &[u8]) -> usize {
    let mut position = 1;
    while let Some(&byte) = bytes.get(position) {
        match byte {
            b'\n' => return position,
            b'\\' => position += 2,
            _ if byte == bytes[0] => return position + 1,
            _ => position += 1,
        }
    }
    bytes.len()
}

fn raw_string_length(rest: &str) -> Option<usize> {
    const MAX_DELIMITER: usize = 16;
    let inside = rest.strip_prefix('"')?;
    let open = inside.bytes().take(MAX_DELIMITER + 1).position(|byte| byte == b'(')?;
    let close = format!("){}\"", &inside[..open]);
    Some(rest.find(&close).map_or(rest.len(), |end| end + close.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(source: &str) -> Vec<Vec<&str>> {
        lines(source).map(|line| line.iter().map(|token| token.text).collect()).collect()
    }

    #[test]
    fn comments_and_strings_hide_directives() {
        let source = "/* \n#a */ x // \\\n#b\nR\"q(\n#c)\")q\" 1'0 '\"'\n#include <a//b>";
        let raw = "R\"q(\n#c)\")q\"";
        assert_eq!(
            texts(source),
            [vec!["x"], vec![raw, "1'0", "'\"'"], vec!["#", "include", "<a//b>"]]
        );
    }

    #[test]
    fn tokens_of_any_text_are_ordered_slices_of_it() {
        let pieces =
            ["\"", "'", "\\", "\n", "/", "*", "R", "(", ")", "é", "#include", "<", ">", "1"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let source: String = (0..12).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let mut end = 0;
            for token in lines(&source).flatten() {
                assert!(token.start >= end && !token.text.is_empty(), "{source:?}");
                assert_eq!(&source[token.span()], token.text);
                end = token.span().end;
            }
        }
    }
}
