//! Guesses which kernels a source declares, so that one compile can report all their signatures.

use std::collections::HashSet;

use super::macros::{self, Word};
use super::{canonical, unqualified};
use crate::includes::Inputs;
use crate::source::text::is_identifier;

#[derive(Clone, Debug, Default)]
pub(crate) struct Declarations {
    pub(crate) kernels: Vec<Declaration>,
}

#[derive(Clone, Debug)]
pub(crate) struct Declaration {
    /// The qualified name, in which an unnamed namespace is an empty part.
    pub(crate) name: String,
    pub(crate) is_template: bool,
    /// The parameters' names, which are empty where there is none.
    pub(crate) parameters: Vec<String>,
}

impl Declaration {
    /// The name as C++ code would write it.
    pub(crate) fn visible_name(&self) -> String {
        self.name.split("::").filter(|part| !part.is_empty()).collect::<Vec<_>>().join("::")
    }
}

impl Declarations {
    pub(crate) fn guess(inputs: &Inputs, definitions: &str) -> Self {
        let mut reader = Reader::default();
        macros::expand(&inputs.files, definitions, &mut |word| reader.read(word));
        let mut found = reader.found;
        let mut seen = HashSet::new();
        found.kernels.retain(|kernel| seen.insert((kernel.name.clone(), kernel.is_template)));
        found
    }

    /// What seems to be declared under `name`, ignoring template arguments.
    pub(crate) fn find(&self, name: &str) -> Option<&Declaration> {
        let name = canonical(name);
        let base = name.split('<').next()?;
        let last = unqualified(base);
        let kernels = || self.kernels.iter().filter(|kernel| kernel.name.ends_with(last));
        kernels()
            .find(|kernel| {
                kernel.visible_name() == base && kernel.is_template == name.contains('<')
            })
            .or_else(|| kernels().find(|kernel| unqualified(&kernel.name) == last))
    }

    fn add(&mut self, statement: &[Word<'_>], scopes: &[String]) {
        let Some(marker) = statement.iter().position(|word| word == "__global__") else { return };
        let rest = without_attributes(&statement[marker + 1..]);
        let Some(open) = rest.iter().position(|&word| word == "(") else { return };
        if let [.., before, name] = [&[""], &rest[..open]].concat()[..]
            && before != "::"
            && name != "void"
            && is_identifier(name)
        {
            self.kernels.push(Declaration {
                name: scopes.concat() + name,
                is_template: statement[..marker].iter().any(|word| word == "template"),
                parameters: parameter_names(&rest[open + 1..]),
            });
        }
    }
}

/// No declaration of a kernel comes near this many words.
const MAX_STATEMENT: usize = 1 << 16;

/// Takes a source one word at a time, and keeps only the statement that it is in.
#[derive(Default)]
struct Reader<'a> {
    found: Declarations,
    /// What each open brace adds to a name.
    scopes: Vec<String>,
    statement: Vec<Word<'a>>,
    /// How many braces are open in the body that is being skipped.
    depth: usize,
}

impl<'a> Reader<'a> {
    fn read(&mut self, word: Word<'a>) {
        // A `__global__` ends a body too, since reading every branch of an `#if` can leave the
        // braces unbalanced.
        if self.depth > 0 && word != "__global__" {
            self.depth = self.depth + usize::from(word == "{") - usize::from(word == "}");
            return;
        }
        self.depth = 0;
        match &*word {
            ";" => self.found.add(&self.statement, &self.scopes),
            "}" => drop(self.scopes.pop()),
            "{" => match scope_prefix(&self.statement) {
                Some(prefix) => self.scopes.push(prefix),
                None => {
                    self.found.add(&self.statement, &self.scopes);
                    self.depth = 1;
                }
            },
            _ if self.statement.len() < MAX_STATEMENT => return self.statement.push(word),
            _ => {}
        }
        self.statement.clear();
    }
}

/// What a namespace or an `extern "C"` block adds to the names inside. `None` for other braces.
fn scope_prefix(statement: &[Word<'_>]) -> Option<String> {
    if statement.last().is_some_and(|word| word.starts_with('"')) {
        return Some(String::new());
    }
    let keyword = statement.iter().rposition(|word| word == "namespace")?;
    let parts =
        without_attributes(&statement[keyword + 1..]).into_iter().filter(|&w| w != "inline");
    Some(parts.collect::<String>() + "::")
}

/// Drops `__launch_bounds__(256)` and the like.
fn without_attributes<'a>(words: &'a [Word<'_>]) -> Vec<&'a str> {
    let mut kept = Vec::new();
    let mut words = words.iter().map(|word| &**word).peekable();
    while let Some(word) = words.next() {
        let is_attribute = word.starts_with("__") && word.ends_with("__") || word == "alignas";
        if !(is_attribute && words.peek() == Some(&"(")) {
            kept.push(word);
            continue;
        }
        let mut depth = 0;
        words.find(|&word| {
            depth += i32::from(word == "(") - i32::from(word == ")");
            depth == 0
        });
    }
    kept
}

fn parameter_names(words: &[&str]) -> Vec<String> {
    const NOT_NAMES: &str = "bool char const double float int long short signed unsigned void \
        __restrict __restrict__";
    let (mut names, mut name, mut depth) = (Vec::new(), "", 0);
    let (mut previous, mut in_default) = (",", false);
    for &word in words {
        match word {
            "," | ")" if depth == 0 => {
                names.push(std::mem::take(&mut name).to_owned());
                in_default = false;
                if word == ")" {
                    break;
                }
            }
            "(" | "<" | "[" => depth += 1,
            ")" | ">" | "]" => depth -= 1,
            "=" => in_default = true,
            _ if depth == 0 && !in_default => {
                let is_keyword = NOT_NAMES.split(' ').any(|keyword| keyword == word);
                let is_name = is_identifier(word) && !is_keyword && !matches!(previous, "," | "::");
                name = if is_name { word } else { "" };
            }
            _ => {}
        }
        previous = word;
    }
    names
}
