//! Reading all the names of a folder in one system call, during which Linux lets nobody rename an entry.

use std::ffi::OsString;
use std::path::Path;

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) struct Entry {
    pub name: OsString,
    pub is_file: bool,
}

/// Returns `None` if the folder cannot be read, or takes more than one call. `expected` is about how
/// many entries the folder has.
#[cfg(target_os = "linux")]
pub(super) fn entries_at_once(path: &Path, expected: usize) -> Option<Vec<Entry>> {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use rustix::fs::{FileType, Mode, RawDir};

    /// The kernel's record for an entry with the longest name.
    const ENTRY_BYTES: usize = 280;
    const SPARE_ENTRIES: usize = 16_384;
    /// Only the part of the buffer that the kernel fills takes memory.
    const MAX_BUFFER_BYTES: usize = 256 << 20;

    let folder = rustix::fs::open(path, super::DIRECTORY, Mode::empty()).ok()?;
    let bytes = (expected + SPARE_ENTRIES).saturating_mul(ENTRY_BYTES);
    let mut buffer = Vec::<u8>::with_capacity(bytes.min(MAX_BUFFER_BYTES));
    let mut reader = RawDir::new(folder, buffer.spare_capacity_mut());
    let mut entries = Vec::new();
    loop {
        let entry = reader.next()?.ok()?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            entries.push(Entry {
                name: name.to_owned(),
                is_file: entry.file_type() == FileType::RegularFile,
            });
        }
        if reader.is_buffer_empty() {
            break;
        }
    }
    // The first call has had every entry only if a second call finds the folder's end.
    match reader.next() {
        None => Some(entries),
        Some(_) => None,
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn entries_at_once(_path: &Path, _expected: usize) -> Option<Vec<Entry>> {
    None
}
