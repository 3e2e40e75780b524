//! The memory that the kernel lets this process use.

use std::fs;
use std::path::Path;

use super::PAGE;

/// The lowest of the machine's memory and the limits of this process's control groups.
pub fn memory_available_to_process() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    let machine = usize::try_from(pages).map_or(usize::MAX, |pages| pages * PAGE);
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    group_limit(Path::new("/sys/fs/cgroup"), &memberships)
        .map_or(machine, |group| group.min(machine))
}

fn group_limit(mount: &Path, memberships: &str) -> Option<usize> {
    let limit_of = |membership: &str| {
        let (controllers, group) = membership.split_once(':')?.1.split_once(':')?;
        let (hierarchy, file) = match controllers {
            "" => ("", "memory.max"),
            "memory" => ("memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        // Any ancestor may hold the limit, and inside a container only the root may be visible.
        Path::new(group.trim_start_matches('/'))
            .ancestors()
            .filter_map(|group| {
                fs::read_to_string(mount.join(hierarchy).join(group).join(file)).ok()
            })
            .filter_map(|limit| limit.trim().parse().ok())
            .min()
    };
    memberships.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(memberships: &str, files: &[(&str, &str)]) -> Option<usize> {
        let mount = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        group_limit(mount.path(), memberships)
    }

    #[test]
    fn version_2_takes_the_lowest_ancestor() {
        let files = [("pod/app/memory.max", "max\n"), ("pod/memory.max", "2048\n")];
        assert_eq!(limit("0::/pod/app\n", &files), Some(2048));
        assert_eq!(limit("0::/\n", &[("memory.max", "max\n")]), None);
    }

    #[test]
    fn version_1_is_found_when_the_container_sees_only_its_own_group() {
        let files = [("memory/memory.limit_in_bytes", "4096\n")];
        assert_eq!(limit("5:cpu:/docker/1\n4:memory:/docker/1\n", &files), Some(4096));
    }
}
