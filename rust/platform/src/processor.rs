//! The extensions that this processor has.

use std::fs;

/// The first of these that this processor lacks. They have PyTorch's names, in lower case.
pub fn missing_extension<'n>(mut needed: impl Iterator<Item = &'n str>) -> Option<&'n str> {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    needed.find(|name| !has(&info, sve_bits(), name))
}

/// The length of SVE's vectors, or `None` on a processor without them.
fn sve_bits() -> Option<i32> {
    const PR_SVE_GET_VL: i32 = 51;
    // SAFETY: this request takes no argument and changes nothing.
    let answer = unsafe { libc::prctl(PR_SVE_GET_VL) };
    (answer >= 0).then_some((answer & 0xffff) * 8)
}

fn has(cpuinfo: &str, sve_bits: Option<i32>, extension: &str) -> bool {
    let flag = match extension {
        "default" | "no avx" | "invalid_vec_isa" => return true,
        "avx512" => "avx512vl",
        "neon" => "asimd",
        // Such code is compiled for one length exactly.
        "sve128" => return sve_bits == Some(128),
        "sve256" => return sve_bits == Some(256),
        other => other,
    };
    let mut lists =
        cpuinfo.lines().filter(|line| line.starts_with("flags") || line.starts_with("Features"));
    lists.next().is_some_and(|list| list.split_whitespace().any(|own| own == flag))
}

#[cfg(test)]
mod tests {
    use super::has;

    #[test]
    fn reads_the_lists_of_both_kinds_of_processor() {
        let (x86, arm) = ("flags\t: fpu avx2 avx512f\n", "Features\t: fp asimd sve\n");
        let found = |cpuinfo, sve_bits| {
            let names = ["default", "avx2", "avx512", "asimd", "sve128", "sve256"];
            names.into_iter().filter(|name| has(cpuinfo, sve_bits, name)).collect::<Vec<_>>()
        };
        assert_eq!(found(x86, None), ["default", "avx2"]);
        assert_eq!(found(arm, Some(128)), ["default", "asimd", "sve128"]);
    }
}
