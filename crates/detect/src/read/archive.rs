//! The members of zip and tar files. Nothing is extracted, so a member's name is only ever text in
//! the report.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use s3diode_types::Size;
use zip::ZipArchive;

use super::unpack::{Budget, Stream, metered, to_temporary_file};
use crate::limits;
use crate::sources::is_side_file;

/// A function that is given the name and the contents of each member.
type ReadMember<'a> = &'a mut dyn FnMut(&str, Stream<'_>);

const TAR_BLOCK: u64 = 512;

pub fn read_zip(
    stream: Stream<'_>,
    budget: &Budget,
    read_member: ReadMember<'_>,
) -> io::Result<()> {
    let file = to_temporary_file(stream)?;
    let mut archive = ZipArchive::new(BufReader::new(file))
        .map_err(|cause| io::Error::other(format!("it is a damaged zip file: {cause}")))?;
    if archive.index_for_name("[Content_Types].xml").is_some() {
        return Err(io::Error::other(
            "it is a spreadsheet or a document; save the table as CSV",
        ));
    }
    let members = archive.len();
    for index in 0..members {
        check_limits(index, budget)?;
        let name = shortened(archive.name_for_index(index).unwrap_or_default());
        if name.ends_with('/') || is_skipped(&name) {
            continue;
        }
        match archive.by_index(index) {
            Ok(member) => read_member(&name, budget.unpacked(member)),
            Err(cause) => read_member(&name, failing(format!("{cause}; unpack it first"))),
        }
    }
    // The library keeps only one member for each name, so a repeated name would hide a log.
    let start = archive.central_directory_start();
    if members_in_directory(archive.into_inner(), start)? > members {
        return Err(io::Error::other(
            "several of its members have one name; give each a name of its own",
        ));
    }
    Ok(())
}

/// Counts the headers in a zip file's central directory (section 4.3.12 of the format's
/// specification).
fn members_in_directory(mut file: BufReader<File>, start: u64) -> io::Result<usize> {
    file.seek(SeekFrom::Start(start))?;
    let mut members = 0;
    let mut header = [0; 46];
    while file.read_exact(&mut header).is_ok() && header.starts_with(b"PK\x01\x02") {
        members += 1;
        // The lengths of the name, the extra field and the comment.
        for at in [28, 30, 32] {
            file.seek_relative(u16::from_le_bytes([header[at], header[at + 1]]).into())?;
        }
    }
    Ok(members)
}

pub fn read_tar(
    stream: Stream<'_>,
    budget: &Budget,
    read_member: ReadMember<'_>,
) -> io::Result<()> {
    // The library holds a header in memory, however long the header says it is. So this counts the
    // bytes read since the last member's end. It is `None` while a member's contents are read.
    let header_bytes = Cell::new(Some(0));
    let stream = metered(stream, |bytes| {
        let Some(before) = header_bytes.get() else {
            return Ok(());
        };
        header_bytes.set(Some(before + bytes));
        if before + bytes > limits::TAR_HEADER_BYTES {
            return Err(io::Error::other(format!(
                "a header in it is over {}",
                Size(limits::TAR_HEADER_BYTES)
            )));
        }
        Ok(())
    });
    let mut archive = tar::Archive::new(stream);
    // This reads on into an archive that was appended, and to the checksum at the end of a
    // compressed archive.
    archive.set_ignore_zeros(true);
    for (index, member) in archive.entries()?.enumerate() {
        check_limits(index, budget)?;
        let mut member = member?;
        header_bytes.set(None);
        let name = shortened(&String::from_utf8_lossy(&member.path_bytes()));
        let kind = member.header().entry_type();
        if kind.is_gnu_sparse() {
            return Err(io::Error::other(format!(
                "its member {name} is a sparse file; unpack it first"
            )));
        }
        if kind.is_symlink() {
            read_member(
                &name,
                failing("it is a link; pack the file that it points to".to_owned()),
            );
        } else if (kind.is_file() || kind.is_contiguous()) && !is_skipped(&name) {
            read_member(&name, Box::new(&mut member));
        }
        io::copy(&mut member, &mut io::sink())?;
        header_bytes.set(Some(0));
    }
    // A whole archive ends with blocks of zeros.
    if header_bytes.get().is_some_and(|bytes| bytes < TAR_BLOCK) {
        return Err(io::Error::other("it is a tar file that ends early"));
    }
    Ok(())
}

fn check_limits(members_so_far: usize, budget: &Budget) -> io::Result<()> {
    if members_so_far == limits::FILES {
        return Err(io::Error::other(format!(
            "it has over {} members; split it",
            limits::FILES
        )));
    }
    budget.check()
}

fn is_skipped(name: &str) -> bool {
    let file_name = name.rsplit('/').next().unwrap_or(name);
    is_side_file(file_name.as_bytes())
}

fn shortened(name: &str) -> String {
    name[..name.floor_char_boundary(limits::FIELD_BYTES)].to_owned()
}

/// Stands for a member that cannot be read, so that the report names it.
fn failing(cause: String) -> Stream<'static> {
    metered(io::empty(), move |_| Err(io::Error::other(cause.clone())))
}
