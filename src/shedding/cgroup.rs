//! The CPU and memory in use in the gateway's own cgroup (version 2). Outside one, those of the process.

use std::path::{Path, PathBuf};
use std::time::Instant;

const ROOT: &str = "/sys/fs/cgroup";

pub struct Cgroup {
    directory: Option<PathBuf>,
    last: Option<(Instant, f64)>,
}

/// The numbers after `label` at the start of a line, or those of the first line if the label is empty.
fn numbers(file: impl AsRef<Path>, label: &str) -> Option<Vec<f64>> {
    let text = std::fs::read_to_string(file).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    Some(
        rest.split_whitespace()
            .map_while(|word| word.parse().ok())
            .collect(),
    )
}

fn number(file: impl AsRef<Path>, label: &str) -> Option<f64> {
    numbers(file, label)?.first().copied()
}

/// A container sees its own group at the root, whatever its membership says.
fn memory_limit_of_version_1() -> Option<f64> {
    let membership = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let (_, path) = membership
        .lines()
        .find_map(|line| line.split_once(":memory:/"))?;
    let limit = |path| {
        let group = Path::new(ROOT).join("memory").join(path);
        number(group.join("memory.stat"), "hierarchical_memory_limit ")
    };
    limit(path).or_else(|| limit(""))
}

impl Cgroup {
    pub fn own() -> Self {
        let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let path = membership
            .lines()
            .find_map(|line| line.strip_prefix("0::/"));
        // The host's root group has no `memory.current`, and counts other programs' work.
        Self {
            directory: path
                .map(|path| Path::new(ROOT).join(path))
                .filter(|group| group.join("memory.current").exists()),
            last: None,
        }
    }

    /// The shares of the allowed CPU, since the last call, and of the allowed memory.
    pub fn usage(&mut self) -> (f64, f64) {
        let now = Instant::now();
        let seconds = self.cpu_seconds().unwrap_or(0.0);
        let busy = match self.last {
            Some((then, before)) => (seconds - before) / (now - then).as_secs_f64(),
            None => 0.0,
        };
        self.last = Some((now, seconds));
        (busy / self.cpus(), self.memory_share().unwrap_or(0.0))
    }

    /// The group and those above it, whose limits bind it too.
    fn lineage(&self) -> impl Iterator<Item = &Path> {
        self.directory
            .iter()
            .flat_map(|directory| directory.ancestors())
            .filter(|group| group.starts_with(ROOT))
    }

    fn cpu_seconds(&self) -> Option<f64> {
        let process = || rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        match &self.directory {
            Some(group) => Some(number(group.join("cpu.stat"), "usage_usec ")? / 1e6),
            None => Some(std::time::Duration::try_from(process()).ok()?.as_secs_f64()),
        }
    }

    fn cpus(&self) -> f64 {
        let quota = |group: &Path| {
            if let [quota, period] = numbers(group.join("cpu.max"), "")?[..] {
                Some(quota / period)
            } else {
                None
            }
        };
        let cores = rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count());
        self.lineage()
            .filter_map(quota)
            .fold(cores.into(), f64::min)
    }

    /// In bytes.
    pub fn allowed_memory(&self) -> Option<f64> {
        let machine = number("/proc/meminfo", "MemTotal:")? * 1024.0;
        let limits = self
            .lineage()
            .filter_map(|group| number(group.join("memory.max"), ""));
        Some(
            limits
                .chain(memory_limit_of_version_1())
                .fold(machine, f64::min),
        )
    }

    fn memory_share(&self) -> Option<f64> {
        let allowed = self.allowed_memory()?;
        let used = match &self.directory {
            Some(group) => unreclaimable(group)?,
            None => number("/proc/self/status", "RssAnon:")? * 1024.0,
        };
        Some(used / allowed)
    }
}

/// The kernel frees cache when it needs to, so that is not memory in use.
fn unreclaimable(group: &Path) -> Option<f64> {
    let cache = ["active_file ", "inactive_file ", "slab_reclaimable "]
        .iter()
        .filter_map(|label| number(group.join("memory.stat"), label));
    Some(number(group.join("memory.current"), "")? - cache.sum::<f64>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cache_is_not_memory_in_use() {
        let group = tempfile::tempdir().unwrap();
        std::fs::write(group.path().join("memory.current"), "1000\n").unwrap();
        std::fs::write(
            group.path().join("memory.stat"),
            "anon 90\ninactive_file 600\nactive_file 250\nslab_reclaimable 50\n",
        )
        .unwrap();
        assert_eq!(unreclaimable(group.path()), Some(100.0));
    }

    #[test]
    fn this_process_uses_some_memory_and_not_all() {
        let (_, memory) = Cgroup::own().usage();
        assert!(memory > 0.0 && memory < 1.0, "{memory}");
    }
}
