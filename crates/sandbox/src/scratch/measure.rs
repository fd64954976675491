//! Adding up what a run takes on disk: its named files, and the deleted ones that it still holds.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::tree;

/// Each name counts for at least one block, so that empty files and links are not free.
const MIN_BYTES_PER_NAME: u64 = 4096;
/// The unit in which `stat` counts the blocks of a file.
const STAT_BLOCK_BYTES: u64 = 512;
/// These limits bound the time and the descriptors that one measurement takes.
const MAX_NAMES: u64 = 1_000_000;
const MAX_DEPTH: usize = 256;
const MAX_DESCRIPTORS_AND_MAPPINGS: u64 = 2_000_000;

#[derive(Default)]
struct Tally {
    bytes: u64,
    names: u64,
    descriptors_and_mappings: u64,
    /// What has been counted for each file, by inode, so that no file counts twice.
    counted: HashMap<u64, u64>,
}

/// The bytes that the run takes in `folder`. `proc` is the sandbox's `/proc`. The code may be changing
/// everything meanwhile, so whatever has gone by the time that it is examined counts for nothing.
pub fn bytes_used(folder: &OwnedFd, proc: &OwnedFd) -> io::Result<u64> {
    let mut tally = Tally::default();
    tally.add_tree(folder)?;
    let device = rustix::fs::fstat(folder)?.st_dev;
    for entry in Dir::read_from(proc)? {
        if let Ok(pid) = entry?.file_name().to_string_lossy().parse() {
            tally.add_deleted_open_files(proc, pid, device)?;
            tally.add_deleted_mapped_files(proc, pid, device)?;
        }
    }
    Ok(tally.bytes)
}

impl Tally {
    fn add_tree(&mut self, top: &OwnedFd) -> io::Result<()> {
        let mut open_folders = vec![Dir::read_from(top)?];
        while let Some(folder) = open_folders.last_mut() {
            let Some(entry) = folder.read() else {
                open_folders.pop();
                continue;
            };
            let entry = entry?;
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            let stat = match rustix::fs::statat(folder.fd()?, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) => stat,
                Err(Errno::NOENT) => continue,
                Err(cause) => return Err(cause.into()),
            };
            self.add_name(&stat)?;
            if FileType::from_raw_mode(stat.st_mode) != FileType::Directory {
                continue;
            }
            match tree::open_for_measuring(folder.fd()?, name) {
                Ok(below) => open_folders.push(Dir::new(below)?),
                Err(cause) if tree::is_no_folder(cause) => {}
                Err(cause) => return Err(cause.into()),
            }
            if open_folders.len() > MAX_DEPTH {
                let message = format!("its folders are nested about {MAX_DEPTH} deep or more");
                return Err(io::Error::other(message));
            }
        }
        Ok(())
    }

    fn add_name(&mut self, stat: &Stat) -> io::Result<()> {
        self.names += 1;
        if self.names > MAX_NAMES {
            let message = format!("it has over {MAX_NAMES} files and folders");
            return Err(io::Error::other(message));
        }
        let added = self.add_file(stat.st_ino, bytes_of(stat));
        let rest_of_block = MIN_BYTES_PER_NAME.saturating_sub(added);
        self.bytes = self.bytes.saturating_add(rest_of_block);
        Ok(())
    }

    /// Counts a file for at least `bytes`, and returns how much that has added.
    fn add_file(&mut self, inode: u64, bytes: u64) -> u64 {
        let counted = self.counted.entry(inode).or_default();
        let added = bytes.saturating_sub(*counted);
        *counted += added;
        self.bytes = self.bytes.saturating_add(added);
        added
    }

    fn add_deleted_open_files(&mut self, proc: &OwnedFd, pid: u32, device: u64) -> io::Result<()> {
        let Some(descriptors) = open_in(proc, &format!("{pid}/fd")) else {
            return Ok(());
        };
        for entry in Dir::read_from(&descriptors).into_iter().flatten() {
            let Ok(entry) = entry else {
                break;
            };
            self.count_descriptor_or_mapping()?;
            // A link in `/proc` leads to the open file itself, and never by a name.
            if let Ok(stat) =
                rustix::fs::statat(descriptors.as_fd(), entry.file_name(), AtFlags::empty())
                && stat.st_dev == device
                && stat.st_nlink == 0
            {
                self.add_file(stat.st_ino, bytes_of(&stat).max(MIN_BYTES_PER_NAME));
            }
        }
        Ok(())
    }

    /// Only root could examine a file that has neither a name nor a descriptor, so a file that is
    /// only mapped counts up to the end of its mapping.
    fn add_deleted_mapped_files(
        &mut self,
        proc: &OwnedFd,
        pid: u32,
        device: u64,
    ) -> io::Result<()> {
        let Some(maps) = open_in(proc, &format!("{pid}/maps")) else {
            return Ok(());
        };
        let major = rustix::fs::major(device);
        let minor = rustix::fs::minor(device);
        let device = format!("{major:02x}:{minor:02x}");
        for line in BufReader::new(File::from(maps)).split(b'\n') {
            let Ok(line) = line else {
                break;
            };
            self.count_descriptor_or_mapping()?;
            if line.ends_with(b" (deleted)")
                && let Some((inode, end)) = mapped_file(&String::from_utf8_lossy(&line), &device)
                // A file's own length is better, since a mapping can reach far past the file's end.
                && !self.counted.contains_key(&inode)
            {
                self.add_file(inode, end);
            }
        }
        Ok(())
    }

    fn count_descriptor_or_mapping(&mut self) -> io::Result<()> {
        self.descriptors_and_mappings += 1;
        if self.descriptors_and_mappings > MAX_DESCRIPTORS_AND_MAPPINGS {
            return Err(io::Error::other(format!(
                "the code has over {MAX_DESCRIPTORS_AND_MAPPINGS} descriptors and mappings"
            )));
        }
        Ok(())
    }
}

/// A hole counts because a write can fill it at any time. Blocks count because `fallocate` can put
/// them past the end of the file.
fn bytes_of(stat: &Stat) -> u64 {
    let blocks = stat.st_blocks as u64;
    let length = stat.st_size.cast_unsigned();
    length.max(blocks.saturating_mul(STAT_BLOCK_BYTES))
}

/// `None` if the process has ended, or hides this part of `/proc`.
fn open_in(proc: &OwnedFd, path: &str) -> Option<OwnedFd> {
    rustix::fs::openat(proc, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()
}

/// Reads a line of `maps`. If its file is on `device`, this returns the file's inode and the offset
/// in the file at which the mapping ends.
fn mapped_file(line: &str, device: &str) -> Option<(u64, u64)> {
    let fields: Vec<&str> = line.split(' ').take(5).collect();
    let [addresses, _permissions, offset, its_device, inode] = fields[..] else {
        return None;
    };
    if its_device != device {
        return None;
    }
    let hexadecimal = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = addresses.split_once('-')?;
    let length = hexadecimal(end)?.checked_sub(hexadecimal(start)?)?;
    let end_in_file = hexadecimal(offset)?.saturating_add(length);
    Some((inode.parse().ok()?, end_in_file))
}
