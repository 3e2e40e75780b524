//! Compiles method definitions as people type them.

use torchscope_torch::{Module, Result, bail};

use super::python_names::{self, PythonNames};
use crate::passes::bools;

/// The compiler recurses once for each level of nesting, and a level can take one character.
const MAX_BYTES: usize = 256 << 10;
const STACK_PER_BYTE: usize = 4 << 10;

/// The extra stack that compiling `source` may need.
pub(super) fn stack_for(source: &str) -> Result<usize> {
    if source.len() > MAX_BYTES {
        bail!(
            Argument,
            "The source has {} bytes, and the limit is {MAX_BYTES}. Export a file instead.",
            source.len()
        );
    }
    Ok(source.len() * STACK_PER_BYTE)
}

pub(super) fn compile(source: &str) -> Result<Module> {
    let source = normalize(source)?;
    if source.trim().is_empty() {
        bail!(
            Load,
            "the source is empty. It should define methods, such as `def forward(self, x): ...`."
        );
    }
    if source.contains('\0') {
        bail!(Load, "the source contains a NUL character.");
    }
    python_names::check_views(&source)?;
    let module =
        bools::unfolded(|| Module::compile::<PythonNames>(&source)).or_else(
            |error| match line_of(&error.message) {
                Some(line) => bail!(Load, "line {line}: {error}"),
                None => Err(error),
            },
        )?;
    for method in module.methods() {
        for node in method.source()?.walk() {
            python_names::check_method(node)?;
            bools::restore(node)?;
        }
    }
    Ok(module)
}

/// Keeps every line where it is, so that line numbers hold.
fn normalize(source: &str) -> Result<String> {
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut in_string = false;
    // Comments may be indented less than the code, and `PythonNames` stands in for imports.
    let lines = source.lines().map(|line| {
        let starts_with = |start| !in_string && line.trim_start().starts_with(start);
        if starts_with("import ") || starts_with("from ") {
            return python_names::check_import(line).map(|()| "");
        } else if starts_with("#") {
            return Ok("");
        }
        in_string ^= (line.matches("\"\"\"").count() + line.matches("'''").count()) % 2 == 1;
        Ok(line)
    });
    Ok(textwrap::dedent(&lines.collect::<Result<Vec<_>>>()?.join("\n")) + "\n")
}

fn line_of(message: &str) -> Option<usize> {
    let after = message.split_once("\", line ")?.1;
    after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalizing_leaves_strings_alone() {
        let source = "def f(self):\n  '''Takes it\n  from the encoder.'''\n";
        assert_eq!(normalize(source).unwrap(), source);
    }

    #[test]
    fn normalizing_keeps_line_numbers() {
        let typed = "\u{feff}\r\n    import torch\r\n# note\r\n    def f(self):\r\n      return 1";
        assert_eq!(normalize(typed).unwrap(), "\n\n\ndef f(self):\n  return 1\n");
    }
}
