//! A nameless file that counts towards the cache's cap for as long as it lives.

use std::fs::File;
use std::io;
use std::iter;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use s3diode_types::{Context, Error, ErrorKind, Result, Size};

use super::evict::KeptFreezes;
use super::flock::OnWait;
use super::folder::Cache;
use super::freezing::Freezing;
use super::room::Room;
use super::shortage::MAX_WAITS_FOR_ROOM;

/// The file's room comes back when this is dropped, or at the first eviction after its process dies.
#[derive(Debug)]
pub struct ReservedFile {
    file: File,
    /// Its growing pin tells every eviction of the room.
    reservation: Freezing,
}

impl Cache {
    /// Makes a file of `bytes` zeros on the cache's disk, and evicts older freezes if it has to.
    /// Like an object, the file counts as 16 KiB more than its size.
    pub fn reserve_file(
        &self,
        bytes: u64,
        kept: KeptFreezes<'_>,
        on_wait: OnWait<'_>,
    ) -> Result<ReservedFile> {
        let cannot = || self.cannot("write to");
        let reservation = self.begin_freeze()?;
        reservation.growing.add_lasting().context(cannot)?;
        match reserve(&reservation, bytes, kept, on_wait) {
            Ok(()) => {}
            Err(error) if error.kind == ErrorKind::Limit => return Err(self.no_room_for(bytes)),
            Err(error) => return Err(error),
        }
        let file = reservation.scratch()?;
        let reserved = ReservedFile { file, reservation };
        allocate(&reserved.file, bytes).context(cannot)?;
        Ok(reserved)
    }

    fn no_room_for(&self, bytes: u64) -> Error {
        let message = format!(
            "the cache in {} has no room for {} of blocks from the stage",
            self.root.display(),
            Size(bytes)
        );
        Error::limit(message)
            .help("raise S3DIODE_CACHE_SIZE, free some disk space, or end other runs")
    }
}

fn reserve(
    reservation: &Freezing,
    bytes: u64,
    kept: KeptFreezes<'_>,
    on_wait: OnWait<'_>,
) -> Result<()> {
    let mut waits = 0;
    while !reservation.reserve(iter::once(bytes))? {
        let Room::Lacking(shortage) = reservation.make_room(iter::once(bytes), kept, on_wait)?
        else {
            break;
        };
        if waits == MAX_WAITS_FOR_ROOM || !shortage.wait_for_other_freezes(on_wait)? {
            return Err(shortage.error);
        }
        waits += 1;
    }
    reservation.check_room(iter::once(bytes))
}

/// With its blocks allocated, the file can be written even after the disk has filled.
fn allocate(file: &File, bytes: u64) -> io::Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes) {
        Ok(()) => Ok(()),
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => file.set_len(bytes),
        Err(cause) => Err(cause.into()),
    }
}

impl ReservedFile {
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Does nothing during an eviction. The usage then stays too high until the next eviction.
    fn give_back(&self) -> io::Result<()> {
        let Freezing { cache, growing, .. } = &self.reservation;
        self.file.set_len(0)?;
        let flock = File::open(&cache.root)?;
        flock.try_lock_shared()?;
        let reserved = growing.reserved();
        growing.replace(iter::empty())?;
        cache.subtract_usage(reserved)
    }
}

impl Drop for ReservedFile {
    fn drop(&mut self) {
        let _ = self.give_back();
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{cache, freeze, has, none_kept};
    use super::*;

    #[test]
    fn evicts_older_freezes_keeps_its_room_and_gives_it_back() {
        let (_dir, mut cache) = cache();
        cache.user_cap = Some(1 << 20);
        let old = "o".repeat(600 << 10);
        freeze(&cache, &old);
        cache.evict(u64::MAX, &none_kept, || ()).unwrap();
        let mut never_waits = || Err(Error::bug("a reserved file was waited for"));
        let mut reserve = || cache.reserve_file(600 << 10, &none_kept, &mut never_waits);

        let reserved = reserve().unwrap();
        assert_eq!(reserved.file().metadata().unwrap().len(), 600 << 10);
        assert!(!has(&cache, &old));
        cache.evict(0, &none_kept, || ()).unwrap();
        assert_eq!(reserve().unwrap_err().kind, ErrorKind::Limit);

        drop(reserved);
        assert!(cache.usage().unwrap() < 100 << 10);
        reserve().unwrap();
    }
}
