//! Compiles method definitions as people type them.

use std::f64::consts;

use crate::Result;
use crate::error::bail;
use crate::torch::{DType, Globals, Module, Value};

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
    let source = normalize(source);
    if source.trim().is_empty() {
        bail!(
            Load,
            "the source is empty. It should define methods, such as `def forward(self, x): ...`."
        );
    }
    if source.contains('\0') {
        bail!(Load, "the source contains a NUL character.");
    }
    Module::compile::<PythonNames>(&source).or_else(|error| match line_of(&error.message) {
        Some(line) => bail!(Load, "line {line}: {error}"),
        None => Err(error),
    })
}

/// Keeps every line where it is, so that line numbers hold.
fn normalize(source: &str) -> String {
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut in_string = false;
    // Comments may be indented less than the code, and `PythonNames` stands in for imports.
    let lines = source.lines().map(|line| {
        if !in_string
            && ["#", "import ", "from "].iter().any(|start| line.trim_start().starts_with(start))
        {
            return "";
        }
        in_string ^= (line.matches("\"\"\"").count() + line.matches("'''").count()) % 2 == 1;
        line
    });
    textwrap::dedent(&lines.collect::<Vec<_>>().join("\n")) + "\n"
}

fn line_of(message: &str) -> Option<usize> {
    let after = message.split_once("\", line ")?.1;
    after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// The names that Python source expects to have imported. libtorch by itself knows only `torch.<operator>`.
struct PythonNames;

impl Globals for PythonNames {
    fn lookup(name: &str) -> Option<Value> {
        let operator = |name: String| Some(name.as_str().into());
        match name.split('.').collect::<Vec<_>>()[..] {
            ["torch" | "math" | "F" | "warnings"]
            | ["torch", "nn" | "jit" | "ops" | "linalg" | "fft" | "special"]
            | ["torch", "nn", "functional"]
            | ["torch", "ops", _] => Some(Value::none()),
            [class] if class.ends_with("Error") || class == "Exception" => Some("raise".into()),
            ["math" | "torch", "pi"] => Some(consts::PI.into()),
            ["math" | "torch", "e"] => Some(consts::E.into()),
            ["math" | "torch", "inf"] => Some(f64::INFINITY.into()),
            ["math" | "torch", "nan"] => Some(f64::NAN.into()),
            ["torch", "jit", form @ ("fork" | "annotate" | "isinstance")] => {
                operator(format!("prim::{form}"))
            }
            ["torch", "ops", namespace, name] => operator(format!("{namespace}::{name}")),
            ["torch", family @ ("linalg" | "fft" | "special"), name] => {
                operator(format!("aten::{family}_{name}"))
            }
            ["F", "interpolate"] | ["torch", "nn", "functional", "interpolate"] => {
                operator("aten::__interpolate".into())
            }
            ["F" | "math" | "warnings", name]
            | ["torch", "nn", "functional", name]
            | ["torch", "jit", name] => operator(format!("aten::{name}")),
            ["torch", "contiguous_format" | "strided"] => Some(0_i64.into()),
            ["torch", "preserve_format"] => Some(1_i64.into()),
            ["torch", "channels_last"] => Some(2_i64.into()),
            ["torch", name] => match DType::named(name) {
                Some(dtype) => Some(i64::from(dtype.0).into()),
                None => operator(format!("aten::{name}")),
            },
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalizing_leaves_strings_alone() {
        let source = "def f(self):\n  '''Takes it\n  from the encoder.'''\n";
        assert_eq!(normalize(source), source);
    }

    #[test]
    fn normalizing_keeps_line_numbers() {
        let typed = "\u{feff}\r\n    import torch\r\n# note\r\n    def f(self):\r\n      return 1";
        assert_eq!(normalize(typed), "\n\n\ndef f(self):\n  return 1\n");
    }
}
