//! How much memory this process and its sandboxes have: the machine's, or less in a control group.

use std::fs;
use std::path::Path;

/// A hierarchy of control groups, and what it calls its files.
struct Hierarchy {
    /// The second field of the hierarchy's line in `/proc/self/cgroup`.
    controller: &'static str,
    root: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that count cached files, which the kernel can drop.
    cached: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        root: "/sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        cached: ["active_file", "inactive_file"],
    },
    Hierarchy {
        controller: "memory",
        root: "/sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cached: ["total_active_file", "total_inactive_file"],
    },
];

/// Both numbers are in bytes. A number that cannot be read limits nothing.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub total: u64,
    pub available: u64,
}

impl Memory {
    pub fn now() -> Self {
        let machine = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let bytes_of = |name| match field(&machine, name) {
            Some(kibibytes) => kibibytes << 10,
            None => u64::MAX,
        };
        let mut memory = Self {
            total: bytes_of("MemTotal:"),
            available: bytes_of("MemAvailable:"),
        };
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        for line in groups.lines() {
            let fields: Vec<&str> = line.splitn(3, ':').collect();
            let [_number, controller, group] = fields[..] else {
                continue;
            };
            for hierarchy in &HIERARCHIES {
                if hierarchy.controller == controller {
                    memory.limit_by(hierarchy, group);
                }
            }
        }
        memory
    }

    /// The limit of every group above a process applies to it. A container may see its own group as the root.
    fn limit_by(&mut self, hierarchy: &Hierarchy, own_group: &str) {
        for group in Path::new(own_group.trim_start_matches('/')).ancestors() {
            let folder = Path::new(hierarchy.root).join(group);
            let Some(limit) = number_in(&folder.join(hierarchy.limit)) else {
                continue;
            };
            let mut used = number_in(&folder.join(hierarchy.usage)).unwrap_or(0);
            let statistics = fs::read_to_string(folder.join("memory.stat")).unwrap_or_default();
            for name in hierarchy.cached {
                used = used.saturating_sub(field(&statistics, name).unwrap_or(0));
            }
            self.total = self.total.min(limit);
            self.available = self.available.min(limit.saturating_sub(used));
        }
    }
}

/// `None` for a file that is missing, or that says `max`.
fn number_in(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The number after the word `name` at the start of a line.
fn field(text: &str, name: &str) -> Option<u64> {
    for line in text.lines() {
        let mut words = line.split_whitespace();
        if words.next() == Some(name) {
            return words.next()?.parse().ok();
        }
    }
    None
}
