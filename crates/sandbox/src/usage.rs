//! Measuring a sandbox's processes and memory from outside, through its own `/proc`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Dir, Mode, OFlags};

use crate::FileId;

/// The kernel memory that a file in a tmpfs takes, however small it is.
const BYTES_PER_INODE: u64 = 1024;
/// Looking at so many takes about a second.
const MAX_DESCRIPTORS: usize = 200_000;

#[derive(Debug)]
pub struct Meter {
    pub proc: OwnedFd,
    /// Those that the code can write to, which are all in memory.
    pub folders: Vec<OwnedFd>,
}

#[derive(Debug, Default)]
pub struct Usage {
    pub tasks: u64,
    pub memory_bytes: u64,
}

impl Meter {
    /// Pages that processes share are split between them only if the plain sum is over `memory_limit`,
    /// because that takes a walk over every page.
    pub fn sample(&self, memory_limit: u64) -> io::Result<Usage> {
        let mut usage = Usage::default();
        for folder in &self.folders {
            let files = rustix::fs::fstatvfs(folder)?;
            usage.memory_bytes += files.f_files.saturating_sub(files.f_ffree) * BYTES_PER_INODE;
        }
        let mut resident = Vec::new();
        for pid in self.numbers_in(".")?.into_iter().filter(|pid| pid != "1") {
            // A process that has just ended has nothing left to count.
            let Some((folder, status)) = self.live_status(&pid) else {
                continue;
            };
            usage.tasks += sum(&status, &["Threads:"]);
            usage.memory_bytes += sum(&status, &["VmPTE:"]) << 10;
            resident.push((
                folder,
                sum(&status, &["RssAnon:", "RssShmem:", "VmSwap:"]) << 10,
            ));
        }
        if usage.memory_bytes + resident.iter().map(|(_, bytes)| bytes).sum::<u64>() > memory_limit
        {
            for (folder, bytes) in &mut resident {
                // A process can hide this file, and then the larger figure stands.
                if let Ok(shares) = self.read(&format!("{folder}/smaps_rollup")) {
                    *bytes = sum(&shares, &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]) << 10;
                }
            }
        }
        usage.memory_bytes += resident.iter().map(|(_, bytes)| bytes).sum::<u64>();
        Ok(usage)
    }

    pub fn is_full(&self) -> bool {
        self.folders
            .iter()
            .any(|folder| rustix::fs::fstatvfs(folder).is_ok_and(|disk| disk.f_bavail == 0))
    }

    /// It finds what ordinary programs have open. A process can hide its descriptors, and harms only its own results.
    pub fn files_open_for_writing(&self) -> BTreeSet<FileId> {
        let mut files = BTreeSet::new();
        let processes = self
            .numbers_in(".")
            .unwrap_or_default()
            .into_iter()
            .filter(|pid| pid != "1");
        let links = processes.flat_map(|pid| {
            let numbers = self.numbers_in(&format!("{pid}/fd")).unwrap_or_default();
            numbers
                .into_iter()
                .map(move |number| format!("{pid}/fd/{number}"))
        });
        for link in links.take(MAX_DESCRIPTORS) {
            // The link's own mode says how the file was opened.
            let opened = rustix::fs::statat(&self.proc, &link, AtFlags::SYMLINK_NOFOLLOW);
            if opened.is_ok_and(|link| Mode::from_raw_mode(link.st_mode).contains(Mode::WUSR))
                && let Ok(file) = rustix::fs::statat(&self.proc, &link, AtFlags::empty())
            {
                files.insert(FileId::of(&file));
            }
        }
        files
    }

    /// A process whose first thread has ended shows its memory only through the others.
    fn live_status(&self, pid: &str) -> Option<(String, String)> {
        let status = self.read(&format!("{pid}/status")).ok()?;
        let shows_memory = |status: &String| status.contains("\nRssAnon:");
        if shows_memory(&status) {
            return Some((pid.to_owned(), status));
        }
        let threads = self
            .numbers_in(&format!("{pid}/task"))
            .ok()?
            .into_iter()
            .map(|id| format!("{pid}/task/{id}"));
        let mut live = threads.filter_map(|folder| {
            self.read(&format!("{folder}/status"))
                .ok()
                .map(|text| (folder, text))
        });
        live.find(|(_, status)| shows_memory(status))
            .or(Some((pid.to_owned(), status)))
    }

    fn open(&self, path: &str) -> io::Result<OwnedFd> {
        Ok(rustix::fs::openat(
            &self.proc,
            path,
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }

    /// A process chooses its own name, which need not be UTF-8.
    fn read(&self, path: &str) -> io::Result<String> {
        let mut bytes = Vec::with_capacity(2048);
        File::from(self.open(path)?).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn numbers_in(&self, folder: &str) -> io::Result<Vec<String>> {
        let names = Dir::new(self.open(folder)?)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names
            .filter(|name: &io::Result<String>| {
                name.as_ref()
                    .map_or(true, |name| name.parse::<u32>().is_ok())
            })
            .collect()
    }
}

/// Adds up the numbers of the lines that start with one of `fields`.
fn sum(text: &str, fields: &[&str]) -> u64 {
    let value = |line: &str| {
        fields
            .iter()
            .find_map(|field| line.strip_prefix(field))?
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    };
    text.lines().filter_map(value).sum()
}
