//! Measuring a sandbox's processes and memory from outside, through its own `/proc`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Dir, Mode, OFlags};

use crate::FileId;

/// The kernel memory that a file in a tmpfs takes, however small it is.
const BYTES_PER_INODE: u64 = 1024;
/// The most descriptors that one search examines, which takes about a second.
const MAX_DESCRIPTORS: usize = 200_000;

#[derive(Debug)]
pub struct Meter {
    /// The sandbox's `/proc`.
    pub proc: OwnedFd,
    /// The folders that the code can write to, which are all in memory.
    pub folders: Vec<OwnedFd>,
}

#[derive(Debug, Default)]
pub struct Usage {
    pub tasks: u64,
    pub memory_bytes: u64,
}

impl Meter {
    /// Counts the code's threads and memory.
    ///
    /// A page that several processes share is first counted for each of them. Only if that sum is
    /// over `memory_limit` is the page split between them, because that takes a walk over every page.
    pub fn sample(&self, memory_limit: u64) -> io::Result<Usage> {
        let mut usage = Usage {
            tasks: 0,
            memory_bytes: self.bytes_of_inodes()?,
        };
        let mut resident = Vec::new();
        for pid in self.pids_of_the_code()? {
            // A process that has just ended has nothing left to count.
            let Some((folder, status)) = self.live_status(&pid) else {
                continue;
            };
            usage.tasks += sum(&status, &["Threads:"]);
            usage.memory_bytes += sum(&status, &["VmPTE:"]) << 10;
            let bytes = sum(&status, &["RssAnon:", "RssShmem:", "VmSwap:"]) << 10;
            resident.push((folder, bytes));
        }
        let plain_sum: u64 = resident.iter().map(|(_, bytes)| bytes).sum();
        if usage.memory_bytes + plain_sum > memory_limit {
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

    /// The memory that belongs to single processes, init included. Under gVisor, that is all but the
    /// guest's own memory.
    pub fn private_memory_bytes(&self) -> io::Result<u64> {
        let mut bytes = self.bytes_of_inodes()?;
        for pid in self.numbers_in(".")? {
            if let Some((_, status)) = self.live_status(&pid) {
                bytes += sum(&status, &["RssAnon:", "VmPTE:", "VmSwap:"]) << 10;
            }
        }
        Ok(bytes)
    }

    fn bytes_of_inodes(&self) -> io::Result<u64> {
        let mut bytes = 0;
        for folder in &self.folders {
            let files = rustix::fs::fstatvfs(folder)?;
            bytes += files.f_files.saturating_sub(files.f_ffree) * BYTES_PER_INODE;
        }
        Ok(bytes)
    }

    /// Whether any folder that the code can write to has no space left.
    pub fn is_full(&self) -> bool {
        self.folders
            .iter()
            .any(|folder| rustix::fs::fstatvfs(folder).is_ok_and(|disk| disk.f_bavail == 0))
    }

    /// The files that ordinary programs have open for writing. A process can hide its descriptors,
    /// but that harms only its own results.
    pub fn files_open_for_writing(&self) -> BTreeSet<FileId> {
        let links = self.descriptor_links();
        links
            .iter()
            .filter_map(|link| self.written_file(link))
            .collect()
    }

    /// The same files by their paths. This is for gVisor's `/proc`, whose links all have one mode.
    pub fn paths_open_for_writing(&self) -> BTreeSet<String> {
        let links = self.descriptor_links();
        links
            .iter()
            .filter_map(|link| self.written_path(link))
            .collect()
    }

    /// A handle for `stat` on a file that some process has open, and whose path starts with `name`.
    pub fn find_open_file(&self, name: &str) -> io::Result<Option<OwnedFd>> {
        for link in self.descriptor_links() {
            if self
                .target_of(&link)
                .is_some_and(|path| path.starts_with(name))
            {
                let flags = OFlags::PATH | OFlags::CLOEXEC;
                return Ok(Some(rustix::fs::openat(
                    &self.proc,
                    &link,
                    flags,
                    Mode::empty(),
                )?));
            }
        }
        Ok(None)
    }

    /// The links in `/proc` to the descriptors of every process but init.
    fn descriptor_links(&self) -> Vec<String> {
        let mut links = Vec::new();
        for pid in self.pids_of_the_code().unwrap_or_default() {
            for number in self.numbers_in(&format!("{pid}/fd")).unwrap_or_default() {
                if links.len() == MAX_DESCRIPTORS {
                    return links;
                }
                links.push(format!("{pid}/fd/{number}"));
            }
        }
        links
    }

    fn target_of(&self, link: &str) -> Option<String> {
        let target = rustix::fs::readlinkat(&self.proc, link, Vec::new()).ok()?;
        target.into_string().ok()
    }

    /// The path behind a descriptor's link in `/proc`, if the descriptor is open for writing.
    fn written_path(&self, link: &str) -> Option<String> {
        let path = self.target_of(link)?;
        // The links of pipes and sockets are no paths.
        if !path.starts_with('/') {
            return None;
        }
        let info = self.read(&link.replace("/fd/", "/fdinfo/")).ok()?;
        let octal = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        let flags = OFlags::from_bits_retain(u32::from_str_radix(octal.trim(), 8).ok()?);
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
            Some(path)
        } else {
            None
        }
    }

    /// The file behind a descriptor's link in `/proc`, if the descriptor is open for writing.
    fn written_file(&self, link: &str) -> Option<FileId> {
        // The link's own mode says how the file was opened.
        let opened = rustix::fs::statat(&self.proc, link, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        if !Mode::from_raw_mode(opened.st_mode).contains(Mode::WUSR) {
            return None;
        }
        let file = rustix::fs::statat(&self.proc, link, AtFlags::empty()).ok()?;
        Some(FileId::of(&file))
    }

    /// Every process but init.
    fn pids_of_the_code(&self) -> io::Result<Vec<String>> {
        let mut pids = self.numbers_in(".")?;
        pids.retain(|pid| pid != "1");
        Ok(pids)
    }

    /// A folder in `/proc` that shows the process's memory, and the `status` file in that folder.
    /// A process whose first thread has ended shows its memory only through its other threads.
    fn live_status(&self, pid: &str) -> Option<(String, String)> {
        let shows_memory = |status: &str| status.contains("\nRssAnon:");
        let status = self.read(&format!("{pid}/status")).ok()?;
        if shows_memory(&status) {
            return Some((pid.to_owned(), status));
        }
        for thread in self.numbers_in(&format!("{pid}/task")).ok()? {
            let folder = format!("{pid}/task/{thread}");
            if let Ok(thread_status) = self.read(&format!("{folder}/status"))
                && shows_memory(&thread_status)
            {
                return Some((folder, thread_status));
            }
        }
        Some((pid.to_owned(), status))
    }

    fn open(&self, path: &str) -> io::Result<OwnedFd> {
        Ok(rustix::fs::openat(
            &self.proc,
            path,
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }

    /// Reads a file of `/proc`. A process chooses its own name, so the file need not be UTF-8.
    fn read(&self, path: &str) -> io::Result<String> {
        let mut bytes = Vec::with_capacity(2048);
        File::from(self.open(path)?).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The names in a folder of `/proc` that are numbers.
    fn numbers_in(&self, folder: &str) -> io::Result<Vec<String>> {
        let mut numbers = Vec::new();
        for entry in Dir::new(self.open(folder)?)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name.parse::<u32>().is_ok() {
                numbers.push(name);
            }
        }
        Ok(numbers)
    }
}

/// Adds up the numbers of the lines that start with one of `fields`.
fn sum(text: &str, fields: &[&str]) -> u64 {
    text.lines()
        .filter_map(|line| number_in(line, fields))
        .sum()
}

/// The number in a line such as `VmSwap: 12 kB`, if the line starts with one of `fields`.
fn number_in(line: &str, fields: &[&str]) -> Option<u64> {
    let value = fields.iter().find_map(|field| line.strip_prefix(field))?;
    value.split_whitespace().next()?.parse().ok()
}
