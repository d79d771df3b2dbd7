//! A rough preprocessor, good enough to see the kernels that macros declare.
//!
//! It takes every branch of every `#if`. A wrong result costs time, never correctness: the
//! compiler confirms each name.

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use crate::includes::SourceFile;
use crate::source::lexer::{self, Token};

pub(super) type Word<'a> = Cow<'a, str>;

const MAX_DEPTH: usize = 48;

/// Expansion stops after handling this many tokens, since macros can grow without bound.
const BUDGET: usize = 2_000_000;

/// Text is expanded in parts of about this many tokens, so that a large source is never held whole.
const PART: usize = 1 << 18;

struct Macro<'a> {
    parameters: Option<Vec<&'a str>>,
    body: Vec<&'a str>,
}

struct Expander<'a> {
    files: &'a [SourceFile],
    visited: Vec<bool>,
    macros: HashMap<&'a str, Rc<Macro<'a>>>,
    /// The macros being expanded, which do not expand again.
    active: Vec<&'a str>,
    budget: usize,
    /// How many more tokens of macro definitions may be kept.
    room: usize,
}

/// Gives `output` the tokens of the main source and the user's headers, after the `#define` lines
/// `definitions`.
pub(super) fn expand<'a>(
    files: &'a [SourceFile],
    definitions: &'a str,
    output: &mut dyn FnMut(Word<'a>),
) {
    let mut expander = Expander {
        files,
        visited: vec![false; files.len()],
        macros: HashMap::new(),
        active: Vec::new(),
        budget: BUDGET,
        room: BUDGET,
    };
    lexer::lines(definitions).for_each(|line| expander.directive(&line));
    expander.file(0, 0, output);
}

impl<'a> Expander<'a> {
    fn file(&mut self, index: usize, depth: usize, output: &mut dyn FnMut(Word<'a>)) {
        if depth > MAX_DEPTH || std::mem::replace(&mut self.visited[index], true) {
            return;
        }
        let file = &self.files[index];
        let includes: HashMap<_, _> = file.includes.iter().copied().collect();
        let mut pending = Vec::new();
        for line in lexer::lines(&file.text) {
            if !lexer::is_directive(&line) {
                pending.extend(line.iter().map(|token| Word::from(token.text)));
                if pending.len() >= PART {
                    self.flush(&mut pending, output);
                }
                continue;
            }
            self.flush(&mut pending, output);
            match line.get(1).and_then(|keyword| includes.get(&keyword.start)) {
                Some(&included) => self.file(included, depth + 1, output),
                None => self.directive(&line),
            }
        }
        self.flush(&mut pending, output);
    }

    fn flush(&mut self, pending: &mut Vec<Word<'a>>, output: &mut dyn FnMut(Word<'a>)) {
        let mut expanded = Vec::new();
        self.expand(&std::mem::take(pending), 0, &mut expanded);
        expanded.into_iter().for_each(output);
    }

    fn directive(&mut self, line: &[Token<'a>]) {
        let [_, keyword, name, rest @ ..] = line else { return };
        if keyword.text == "undef" {
            self.macros.remove(name.text);
        }
        // Every `#if` branch is read, so a macro may be defined twice. Keep the first definition,
        // which is usually the one for CUDA, or the value from the command line.
        let keep_known = self.macros.get(name.text).is_some_and(|known| !known.body.is_empty());
        if keyword.text != "define" || keep_known || name.text == "__global__" {
            return;
        }
        // A macro costs as much memory as a dozen tokens.
        let Some(room) = self.room.checked_sub(12 + rest.len()) else { return };
        self.room = room;
        let mut body: Vec<_> = rest.iter().map(|token| token.text).collect();
        let has_parameters =
            rest.first().is_some_and(|t| t.text == "(" && t.start == name.span().end);
        let close = body.iter().position(|&word| word == ")").filter(|_| has_parameters);
        let parameters = close.map(|close| {
            let names = body.drain(..=close).filter(|word| !matches!(*word, "(" | "," | ")"));
            names.map(|name| if name == "..." { "__VA_ARGS__" } else { name }).collect()
        });
        self.macros.insert(name.text, Rc::new(Macro { parameters, body }));
    }

    fn expand(&mut self, mut words: &[Word<'a>], depth: usize, output: &mut Vec<Word<'a>>) {
        while let Some(word) = words.split_off_first() {
            let known = self.macros.get_key_value(&**word);
            let known = known.filter(|(name, _)| !self.active.contains(name));
            let call = known.map(|(name, known)| (*name, Rc::clone(known)));
            let call =
                call.filter(|_| depth < MAX_DEPTH && self.budget > 0).and_then(|(name, known)| {
                    let arguments = match &known.parameters {
                        Some(parameters) => self.take_arguments(&mut words, parameters.len())?,
                        None => Vec::new(),
                    };
                    Some((name, self.substitute(&known, &arguments, depth)))
                });
            let Some((name, replacement)) = call else {
                output.push(word.clone());
                continue;
            };
            self.active.push(name);
            self.expand(&replacement, depth + 1, output);
            self.active.pop();
        }
    }

    fn spend(&mut self, amount: usize) -> bool {
        self.budget = self.budget.saturating_sub(amount);
        self.budget > 0
    }

    /// The last of the `count` arguments takes any further commas.
    fn take_arguments<'w>(
        &mut self,
        words: &mut &'w [Word<'a>],
        count: usize,
    ) -> Option<Vec<&'w [Word<'a>]>> {
        let all = *words;
        all.first().filter(|word| *word == "(")?;
        let (mut arguments, mut start, mut nesting) = (Vec::new(), 1, 0);
        for (index, word) in all.iter().enumerate() {
            self.spend(1);
            nesting += i32::from(word == "(") - i32::from(word == ")");
            if nesting == 0 || nesting == 1 && word == "," && arguments.len() + 1 < count {
                arguments.push(&all[start..index]);
                start = index + 1;
            }
            if nesting == 0 {
                *words = &all[start..];
                return Some(arguments);
            }
        }
        None
    }

    fn substitute(
        &mut self,
        known: &Macro<'a>,
        arguments: &[&[Word<'a>]],
        depth: usize,
    ) -> Vec<Word<'a>> {
        let mut output: Vec<Word<'a>> = Vec::new();
        for (index, &word) in known.body.iter().enumerate().filter(|(_, word)| **word != "##") {
            let follows_paste = index > 0 && known.body[index - 1] == "##";
            let is_pasted = follows_paste || known.body.get(index + 1) == Some(&"##");
            let start = output.len();
            let parameter = known.parameters.iter().flatten().position(|&name| name == word);
            match parameter.map(|position| arguments.get(position).copied().unwrap_or_default()) {
                Some(argument) if is_pasted => output.extend_from_slice(argument),
                Some(argument) => self.expand(argument, depth + 1, &mut output),
                None => output.push(word.into()),
            }
            let size: usize = output[start..].iter().map(|word| 1 + word.len() / 16).sum();
            if !self.spend(1 + size) {
                break;
            }
            if follows_paste && start > 0 && start < output.len() && output[start - 1] != "," {
                let right = output.remove(start);
                output[start - 1].to_mut().push_str(&right);
            }
        }
        output
    }
}
