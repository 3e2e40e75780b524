//! The memory that the kernel lets this process use.

use std::fs;
use std::path::{Path, PathBuf};

use super::page_size;

/// The lowest of the machine's memory and the limits of this process's control groups.
pub fn memory_available_to_process() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    let machine = usize::try_from(pages).map_or(usize::MAX, |pages| pages * page_size());
    let [mounts, memberships] = ["/proc/self/mountinfo", "/proc/self/cgroup"].map(read);
    group_limit(&mounts, &memberships).map_or(machine, |group| group.min(machine))
}

/// The file's text, or nothing if it cannot be read.
fn read(file: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// A mounted hierarchy of control groups that can limit memory.
struct Hierarchy {
    is_version_2: bool,
    /// The group that the mount shows at its top.
    root: PathBuf,
    mount_point: PathBuf,
}

impl Hierarchy {
    /// Reads a line of `mountinfo`, whose format is in proc(5).
    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let is_version_2 = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, controllers] if has_memory(controllers) => false,
            _ => return None,
        };
        let mut paths =
            mount.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
        Some(Self { is_version_2, root: paths.next()?.into(), mount_point: paths.next()?.into() })
    }

    /// The lowest limit on the way from this process's group to the top of the mount.
    fn limit(&self, memberships: &str) -> Option<usize> {
        let group = memberships.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let is_ours =
                if self.is_version_2 { controllers.is_empty() } else { has_memory(controllers) };
            is_ours.then_some(Path::new(group))
        })?;
        let below_root = group.strip_prefix(&self.root).or(group.strip_prefix("/")).ok()?;
        below_root.ancestors().flat_map(|group| limits_in(&self.mount_point.join(group))).min()
    }
}

fn has_memory(controllers: &str) -> bool {
    controllers.split(',').any(|controller| controller == "memory")
}

fn limits_in(group: &Path) -> Vec<usize> {
    // Past `memory.high` the kernel stalls the process, which is no better than killing it.
    let own =
        ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|file| read(group.join(file)));
    // In version 1, this is the only sign of a limit on an ancestor that the mount hides.
    let statistics = read(group.join("memory.stat"));
    let inherited =
        statistics.lines().filter_map(|line| line.strip_prefix("hierarchical_memory_limit "));
    own.iter()
        .map(String::as_str)
        .chain(inherited)
        .filter_map(|limit| limit.trim().parse().ok())
        .collect()
}

fn group_limit(mounts: &str, memberships: &str) -> Option<usize> {
    mounts.lines().filter_map(Hierarchy::parse).filter_map(|each| each.limit(memberships)).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_2: &str = "/ MOUNT rw - cgroup2 cgroup2 rw";
    const VERSION_1: &str = "/docker/1 MOUNT rw shared:9 - cgroup cgroup rw,cpu,memory";
    const IN_DOCKER: &str = "5:pids:/other\n4:cpu,memory:/docker/1/app\n";

    fn limit(mount: &str, memberships: &str, files: &[(&str, &str)]) -> Option<usize> {
        let folder = tempfile::Builder::new().prefix("control groups").tempdir().unwrap();
        for (name, content) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        let mount = mount.replace("MOUNT", &folder.path().to_str().unwrap().replace(' ', "\\040"));
        group_limit(&format!("1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:2 {mount}\n"), memberships)
    }

    #[test]
    fn version_2_takes_the_lowest_ancestor() {
        let files = [("pod/app/memory.max", "max\n"), ("pod/memory.max", "2048\n")];
        assert_eq!(limit(VERSION_2, "0::/pod/app\n", &files), Some(2048));
        assert_eq!(limit(VERSION_2, "0::/\n", &[("memory.max", "max\n")]), None);
    }

    #[test]
    fn version_2_stops_where_the_kernel_would_throttle() {
        let files = [("memory.max", "4096\n"), ("memory.high", "1024\n")];
        assert_eq!(limit(VERSION_2, "0::/\n", &files), Some(1024));
    }

    #[test]
    fn version_1_is_found_when_the_container_sees_only_its_own_groups() {
        for file in ["memory.limit_in_bytes", "app/memory.limit_in_bytes"] {
            assert_eq!(limit(VERSION_1, IN_DOCKER, &[(file, "4096\n")]), Some(4096));
        }
    }

    #[test]
    fn version_1_sees_the_limit_of_a_hidden_ancestor() {
        let files = [
            ("memory.limit_in_bytes", "9223372036854771712\n"),
            (
                "memory.stat",
                "cache 7\nhierarchical_memory_limit 2048\nhierarchical_memsw_limit 9\n",
            ),
        ];
        assert_eq!(limit(VERSION_1, IN_DOCKER, &files), Some(2048));
    }
}
