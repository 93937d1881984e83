//! Reading a command line as a shell would.
//!
//! The parser forgives more than a shell does, and knows fewer of its corners. So only a small part
//! of the language counts as plain, and whatever the two might read differently is unreadable.

use std::path::Path;

use tree_sitter::{Node, Parser};

const MAX_BYTES: usize = 64 * 1024;
/// How many shells may be started one inside the other.
const MAX_NESTING: usize = 4;
const SHELLS: [&str; 6] = ["sh", "bash", "zsh", "dash", "ksh", "fish"];
const SYSTEM_FOLDERS: [&str; 5] = ["", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"];
/// Programs and builtins that run their arguments as a command.
const WRAPPERS: [&str; 20] = [
    "builtin", "chrt", "command", "coproc", "doas", "env", "exec", "find", "flock", "ionice",
    "nice", "nohup", "setsid", "stdbuf", "su", "sudo", "time", "timeout", "watch", "xargs",
];

/// One word of a command, or none if only running the line would tell what it becomes.
pub(super) type Word = Option<String>;

#[derive(Debug, Default)]
pub(super) struct Line {
    /// Every command in it, those in substitutions and loops too.
    pub commands: Vec<Vec<Word>>,
    /// Whether it does something besides running them, such as a substitution or an assignment.
    pub does_more: bool,
    /// Whether it may run commands besides them.
    pub is_unreadable: bool,
}

impl Line {
    pub(super) fn parse(text: &str) -> Self {
        let mut line = Self::default();
        line.add(text, 0);
        line
    }

    /// Also with each command that one of them might run, as `sudo` or `eval` does.
    pub(super) fn parse_through_wrappers(text: &str) -> Self {
        let mut line = Self::parse(text);
        let mut next = 0;
        for depth in 0..MAX_NESTING {
            let newest = line.commands[next..].to_vec();
            next = line.commands.len();
            newest.iter().for_each(|words| line.add_wrapped(words, depth));
        }
        line.is_unreadable |= next < line.commands.len();
        line
    }

    fn add(&mut self, text: &str, depth: usize) {
        let is_odd = |it: char| (it.is_control() || it.is_whitespace()) && !" \t\n".contains(it);
        self.is_unreadable |= text.contains(is_odd) || text.contains('\u{feff}');
        let mut parser = Parser::new();
        let is_ready = text.len() <= MAX_BYTES
            && parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_ok();
        let Some(tree) = is_ready.then(|| parser.parse(text, None)).flatten() else {
            return self.is_unreadable = true;
        };
        self.is_unreadable |= tree.root_node().has_error();
        let mut nodes = vec![tree.root_node()];
        while let Some(node) = nodes.pop() {
            let source = &text[node.byte_range()];
            match node.kind() {
                "command" => self.add_command(node, text, depth),
                "file_redirect" => {
                    // The parser takes the arguments after a redirection for more files.
                    self.is_unreadable |=
                        node.children_by_field_name("destination", &mut node.walk()).count() > 1;
                    self.does_more |= !is_harmless_redirection(source);
                }
                "comment" => {
                    let before = text[..node.start_byte()].strip_suffix([' ', '\t', '\n']);
                    self.is_unreadable |=
                        node.start_byte() > 0 && before.is_none_or(|it| it.ends_with('\\'));
                }
                "word" => self.is_unreadable |= source.contains(['`', '\n']),
                "program"
                | "list"
                | "pipeline"
                | "subshell"
                | "redirected_statement"
                | "command_name"
                | "concatenation"
                | "string"
                | "string_content"
                | "raw_string"
                | "number"
                | "file_descriptor" => {}
                _ => self.does_more = true,
            }
            nodes.extend(node.named_children(&mut node.walk()));
        }
        // The parser skips a backslash between words, where a shell makes a word of it or joins two.
        self.is_unreadable |= text.match_indices('\\').any(|(at, _)| {
            let around =
                tree.root_node().descendant_for_byte_range(at, at + 1).map(|node| node.kind());
            let continues_line = text[..at].ends_with(' ') && text[at..].starts_with("\\\n");
            !continues_line
                && !matches!(around, Some("word" | "raw_string" | "string" | "string_content"))
        });
    }

    fn add_command(&mut self, command: Node<'_>, text: &str, depth: usize) {
        let parts: Vec<_> = command.named_children(&mut command.walk()).collect();
        // What is left over is a lone `$`, which a shell takes for a word.
        self.is_unreadable |= parts.len() != command.children(&mut command.walk()).len();
        for pair in parts.windows(2).filter(|pair| !pair[1].kind().ends_with("redirect")) {
            let gap = text[pair[0].end_byte()..pair[1].start_byte()].replace(" \\\n", " ");
            self.is_unreadable |= gap.is_empty() || !gap.trim_matches([' ', '\t']).is_empty();
        }
        let is_word = |part: &&Node<'_>| {
            part.kind() != "variable_assignment" && !part.kind().ends_with("redirect")
        };
        let words: Vec<_> =
            parts.iter().filter(is_word).map(|part| self.word(*part, text)).collect();
        match &words[..] {
            // A host's own wrapper, which does nothing but run the line.
            [Some(shell), Some(flags), Some(script)]
                if is_system_shell(shell)
                    && matches!(&**flags, "-c" | "-lc")
                    && depth < MAX_NESTING =>
            {
                self.is_unreadable |= script.starts_with(['-', '+']);
                self.add(script, depth + 1);
            }
            _ => self.commands.push(words),
        }
    }

    fn word(&mut self, word: Node<'_>, text: &str) -> Word {
        let (mut parts, mut is_fixed) = (vec![word], true);
        while let Some(part) = parts.pop() {
            let source = &text[part.byte_range()];
            match part.kind() {
                "raw_string" | "number" | "string_content" => {}
                "word" => {
                    is_fixed &= !source.contains(['*', '?', '[', '{']) && !source.starts_with('~')
                }
                "command_name" | "concatenation" | "string" => {
                    parts.extend(part.named_children(&mut part.walk()))
                }
                _ => return None,
            }
        }
        let source = &text[word.byte_range()];
        self.does_more |= may_expand(source);
        let split = shlex::split(source).and_then(|words| <[String; 1]>::try_from(words).ok());
        self.is_unreadable |= split.is_none();
        split.filter(|_| is_fixed && !may_expand(source)).map(|[word]| word)
    }

    fn add_wrapped(&mut self, words: &[Word], depth: usize) {
        let Some(name) = words.first().and_then(|first| first.as_deref()).map(base_name) else {
            return self.is_unreadable |= !words.is_empty();
        };
        let arguments = &words[1..];
        let is_option = |word: &Word| word.as_ref().is_some_and(|it| it.starts_with(['-', '+']));
        let takes_script =
            |word: &Word| word.as_ref().is_some_and(|it| is_option(word) && it.contains('c'));
        if name == "eval" || (SHELLS.contains(&name) && arguments.iter().any(takes_script)) {
            let script: Option<Vec<_>> =
                arguments.iter().skip_while(|word| is_option(word)).cloned().collect();
            match script {
                Some(script) if name == "eval" => self.add(&script.join(" "), depth),
                Some(scripts) => scripts.iter().for_each(|script| self.add(script, depth)),
                None => self.is_unreadable = true,
            }
        } else if SHELLS.contains(&name) {
            // With no file to run, it reads its commands from its input.
            self.is_unreadable |=
                arguments.iter().all(is_option) || arguments.contains(&Some("-s".to_owned()));
        } else if WRAPPERS.contains(&name) {
            // Which arguments are the wrapper's own is not known, so any word may start the command.
            for (at, word) in arguments.iter().enumerate().take(32) {
                match word {
                    Some(script) if script.contains(' ') => {
                        self.commands.extend(Self::parse(script).commands)
                    }
                    Some(inner) if WRAPPERS.contains(&base_name(inner)) => {}
                    Some(_) => self.commands.push(arguments[at..].to_vec()),
                    None => self.is_unreadable |= at == 0,
                }
            }
        }
    }
}

/// Whether it has a `$` or a backquote that no single quote or backslash protects.
fn may_expand(word: &str) -> bool {
    let (mut quote, mut letters) = (None, word.chars());
    while let Some(letter) = letters.next() {
        match (letter, quote) {
            ('\'' | '"', None) => quote = Some(letter),
            (letter, Some(open)) if letter == open => quote = None,
            (_, Some('\'')) => {}
            ('\\', _) => _ = letters.next(),
            ('$' | '`', _) => return true,
            _ => {}
        }
    }
    false
}

fn is_harmless_redirection(source: &str) -> bool {
    let target = source.strip_prefix(['1', '2', '&']).unwrap_or(source);
    matches!(target, ">&1" | ">&2" | ">/dev/null" | "> /dev/null" | "</dev/null" | "< /dev/null")
        && !source.starts_with("&>&")
}

/// An agent can call a program of its own `bash`.
fn is_system_shell(program: &str) -> bool {
    let folder = Path::new(program).parent().and_then(Path::to_str);
    SHELLS[..4].contains(&base_name(program))
        && folder.is_some_and(|it| SYSTEM_FOLDERS.contains(&it))
}

pub(super) fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}
