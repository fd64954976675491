//! The packs' part of an eviction: removing dead packs, and rewriting those that are partly dead.
//!
//! An object is dead if no freeze that stays has it, or if an older pack has a whole copy too. A
//! rewritten pack replaces the old one by a rename, so a live run always finds each of its objects.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::Path;

use s3diode_types::Digest;

use super::folder::{BLOCK_BYTES, Cache, create_download};
use super::note;
use super::pack::{NewPack, Pack, Row, Section};
use crate::files;

/// Unless space is short, a pack is rewritten only if more than one part in this many is dead.
const DEAD_ONE_IN: u64 = 16;

/// What stays in the packs.
pub(super) struct Staying<'a> {
    /// Each object, and how many of the notes that name it may stay.
    pub objects: &'a HashMap<Digest, u32>,
    /// The packs of the freezes that are under way. Reserved room covers them.
    pub whole_packs: &'a HashSet<OsString>,
    /// Whether even a single dead object is worth rewriting its pack.
    pub is_space_short: bool,
}

#[derive(Default)]
pub(super) struct Repacked {
    pub removed_objects: u64,
    /// These two are sums of the objects' sizes.
    pub removed_bytes: u64,
    pub kept_bytes: u64,
    /// The disk space that the packs take outside of reserved room.
    pub used: u64,
    /// Whether some dead objects were not worth a rewrite.
    pub has_spared_dead: bool,
}

/// The rows of one pack that stay.
struct Live {
    objects: Vec<Row>,
    notes: Vec<Row>,
}

/// What stays of one object.
struct Home {
    /// The index of the pack whose copy stays.
    pack: u32,
    /// How many more of the notes that name the object may stay.
    notes_left: u32,
}

type Homes = HashMap<Digest, Home>;

impl Cache {
    /// What a packed object takes on average beyond its size. `None` if there is no such object.
    pub(super) fn packed_overhead(&self) -> io::Result<Option<u64>> {
        let mut overhead = 0;
        let mut objects = 0;
        for path in self.packs()? {
            if let Ok(Some(pack)) = Pack::open(&path) {
                overhead += pack.file_bytes() - pack.object_bytes();
                objects += pack.count(Section::Objects);
            }
        }
        Ok(overhead.checked_div(objects))
    }

    /// The caller must hold the cache's exclusive flock.
    pub(super) fn repack(&self, staying: &Staying<'_>) -> io::Result<Repacked> {
        let mut repacked = Repacked::default();
        let mut homes = Homes::new();
        let mut readable = Vec::new();
        for (index, path) in (0..).zip(self.packs()?) {
            let name = path.file_name().unwrap_or_default();
            if staying.whole_packs.contains(name) {
                if let Ok(Some(pack)) = Pack::open(&path) {
                    repacked.kept_bytes += pack.object_bytes();
                }
            } else if add_homes(&mut homes, &path, index, staying.objects).is_ok() {
                readable.push((index, path));
            } else {
                repacked.sweep_unreadable(&path, staying)?;
            }
        }

        // The dead packs go first, because a rewrite needs free space.
        let mut partly_dead = Vec::new();
        for (index, path) in &readable {
            let Some(pack) = Pack::open(path)? else {
                files::if_present(fs::remove_file(path))?;
                continue;
            };
            let Ok(live) = Live::of(&pack, *index, &mut homes) else {
                repacked.sweep_unreadable(path, staying)?;
                continue;
            };
            if live.objects.is_empty() && live.notes.is_empty() {
                fs::remove_file(path)?;
                repacked.removed_objects += pack.count(Section::Objects);
                repacked.removed_bytes += pack.object_bytes();
            } else if live.is_all_of(&pack) {
                repacked.keep(&pack);
            } else if staying.is_space_short || live.leaves_much_dead(&pack) {
                partly_dead.push((path, live));
            } else {
                repacked.keep(&pack);
                repacked.has_spared_dead = true;
            }
        }
        for (path, live) in partly_dead {
            let Some(old) = Pack::open(path)? else {
                continue;
            };
            // On a full disk the pack stays as it is, and a later eviction tries again.
            let _ = self.rewrite(&old, &live, path);
            if let Some(new) = Pack::open(path)? {
                let old_objects = old.count(Section::Objects);
                repacked.removed_objects += old_objects.saturating_sub(new.count(Section::Objects));
                repacked.removed_bytes += old.object_bytes().saturating_sub(new.object_bytes());
                repacked.keep(&new);
            }
        }
        Ok(repacked)
    }

    fn rewrite(&self, old: &Pack, live: &Live, path: &Path) -> io::Result<()> {
        let mut new = NewPack::default();
        for (section, rows) in [
            (Section::Objects, &live.objects),
            (Section::Notes, &live.notes),
        ] {
            old.for_each_value(section, rows, |position, value| {
                // Damaged rows can overlap, and so add up to more than the whole pack.
                if new.file_bytes() < 2 * old.file_bytes() {
                    new.add(section, rows[position].key, value);
                }
            })?;
        }
        // If this process dies, the next eviction removes the file with the other dead downloads.
        let temporary = create_download(self.downloads_folder().join("repacking"))?;
        new.write(&temporary.file)?;
        // The old pack may have the only copy of a conversation's inputs, and is already on the disk.
        temporary.file.sync_all()?;
        fs::rename(&temporary.path, path)?;
        temporary.renamed();
        Ok(())
    }
}

impl Repacked {
    fn keep(&mut self, pack: &Pack) {
        self.kept_bytes += pack.object_bytes();
        self.used += pack.file_bytes().next_multiple_of(BLOCK_BYTES);
    }

    /// A pack that cannot be read now may be readable later, and may have a conversation's inputs. So
    /// it goes only if no object stays.
    fn sweep_unreadable(&mut self, path: &Path, staying: &Staying<'_>) -> io::Result<()> {
        if staying.objects.is_empty() {
            return fs::remove_file(path);
        }
        self.used += fs::metadata(path)?.len().next_multiple_of(BLOCK_BYTES);
        Ok(())
    }
}

impl Live {
    /// Call it once for each pack, and for the latest first, since it counts the notes that stay.
    fn of(pack: &Pack, index: u32, homes: &mut Homes) -> io::Result<Self> {
        let mut objects = pack.rows(Section::Objects)?;
        objects.retain(|row| homes.get(&row.key).is_some_and(|home| home.pack == index));
        let mut notes = Vec::new();
        if !homes.is_empty() {
            let rows = pack.rows(Section::Notes)?;
            pack.for_each_value(Section::Notes, &rows, |position, value| {
                if let Some(sha256) = note::named_object(value)
                    && let Some(home) = homes.get_mut(&sha256)
                    && home.notes_left > 0
                {
                    home.notes_left -= 1;
                    notes.push(rows[position]);
                }
            })?;
        }
        Ok(Self { objects, notes })
    }

    fn is_all_of(&self, pack: &Pack) -> bool {
        self.objects.len() as u64 == pack.count(Section::Objects)
            && self.notes.len() as u64 == pack.count(Section::Notes)
    }

    fn leaves_much_dead(&self, pack: &Pack) -> bool {
        let rows = self.objects.iter().chain(&self.notes);
        let live_bytes: u64 = rows.map(Row::file_bytes).sum();
        let dead_bytes = pack.file_bytes().saturating_sub(live_bytes);
        dead_bytes * DEAD_ONE_IN > pack.file_bytes()
    }
}

/// Notes which of the objects that stay are at home in this pack. The packs must come latest first.
///
/// The oldest whole copy of each object stays, since a later one may not have reached the disk yet.
fn add_homes(
    homes: &mut Homes,
    path: &Path,
    index: u32,
    staying: &HashMap<Digest, u32>,
) -> io::Result<()> {
    let Some(pack) = Pack::open(path)? else {
        return Ok(());
    };
    let mut repeated = Vec::new();
    for row in pack.rows(Section::Objects)? {
        let Some(&notes_left) = staying.get(&row.key) else {
            continue;
        };
        match homes.entry(row.key) {
            Entry::Occupied(_) => repeated.push(row),
            Entry::Vacant(home) => {
                home.insert(Home {
                    pack: index,
                    notes_left,
                });
            }
        }
    }
    // The later copy may have been fetched because this one is damaged.
    pack.for_each_value(Section::Objects, &repeated, |position, bytes| {
        let sha256 = repeated[position].key;
        if Digest::of(bytes) == sha256
            && let Some(home) = homes.get_mut(&sha256)
        {
            home.pack = index;
        }
    })
}
