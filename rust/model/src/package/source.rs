//! Searches the C++ source that a package carries.

use regex_lite::Regex;

/// The groups of every match.
pub(super) fn all<const N: usize>(pattern: &str, source: &str) -> Vec<[String; N]> {
    let pattern = Regex::new(pattern).expect("the patterns here are valid");
    pattern.captures_iter(source).map(|found| found.extract::<N>().1.map(String::from)).collect()
}
