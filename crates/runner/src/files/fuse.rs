//! The FUSE server for `/in`. Every answer comes from the manifest, and from bytes that the gateway has checked.

use std::ffi::OsStr;
use std::io;
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, LockOwner,
    OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEntry, ReplyOpen, Request, Session,
    SessionACL,
};
use s3diode_gateway::Gateway;
use s3diode_sandbox::Fuse;
use s3diode_store::{Manifest, Node};

/// No bucket has capitals and a dot like these.
pub const NOTE: &str = "NOT-HERE.txt";
const NOTE_INODE: INodeNo = INodeNo(2);
/// Nothing ever changes, so the kernel may keep each answer.
const FOR_EVER: Duration = Duration::from_secs(1 << 30);
/// `.` and `..` come before a folder's own entries.
const DOTS: u64 = 2;
/// The first of January 2000, for what has no time of its own. ZIP cannot store a time before 1980.
const NO_TIME: Duration = Duration::from_secs(946_684_800);

#[derive(Debug)]
pub enum Contents {
    /// The server must not keep a run's outbox open.
    Inputs(Weak<Gateway>),
    /// One file with this text.
    Note(String),
}

struct Server {
    /// Until it is set, only bubblewrap looks, and only at the root.
    contents: Arc<OnceLock<Contents>>,
    owner: (u32, u32),
}

/// The thread ends when the kernel drops the mount, with the sandbox.
pub fn serve(
    Fuse { connection, owner }: Fuse,
    contents: Arc<OnceLock<Contents>>,
) -> io::Result<()> {
    let server = Server { contents, owner };
    // Who can reach the mount is decided by its namespace.
    let session = Session::from_fd(
        server,
        connection,
        SessionACL::All,
        fuser::Config::default(),
    )?;
    thread::Builder::new()
        .name("inputs".into())
        .spawn(move || session.run())
        .map(drop)
}

impl Server {
    fn note(&self) -> Option<&str> {
        match self.contents.get() {
            Some(Contents::Note(text)) => Some(text),
            _ => None,
        }
    }

    fn gateway(&self) -> Result<Arc<Gateway>, Errno> {
        match self.contents.get() {
            Some(Contents::Inputs(gateway)) => gateway.upgrade().ok_or(Errno::EIO),
            _ => Err(Errno::ENOENT),
        }
    }

    fn attributes(&self, ino: INodeNo) -> Result<FileAttr, Errno> {
        if ino == INodeNo::ROOT {
            return Ok(self.describe(ino, None, UNIX_EPOCH + NO_TIME));
        }
        if let Some(note) = self.note() {
            return Ok(self.describe(ino, Some(note.len() as u64), UNIX_EPOCH + NO_TIME));
        }
        let gateway = self.gateway()?;
        let node = gateway.manifest().node(ino.0).ok_or(Errno::ENOENT)?;
        Ok(self.describe(
            ino,
            node.is_file().then_some(node.input.size),
            node.input.time(),
        ))
    }

    /// A folder has no size.
    fn describe(&self, ino: INodeNo, size: Option<u64>, time: SystemTime) -> FileAttr {
        FileAttr {
            ino,
            size: size.unwrap_or(0),
            blocks: size.unwrap_or(0).div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: kind(size.is_some()),
            perm: if size.is_some() { 0o644 } else { 0o755 },
            // For a folder, 1 tells programs such as `find` that its subfolders are not counted.
            nlink: 1,
            uid: self.owner.0,
            gid: self.owner.1,
            rdev: 0,
            blksize: 128 << 10,
            flags: 0,
        }
    }

    fn find(&self, parent: INodeNo, name: &OsStr) -> Result<INodeNo, Errno> {
        if self.note().is_some() && name == NOTE {
            return Ok(NOTE_INODE);
        }
        let gateway = self.gateway()?;
        let manifest = gateway.manifest();
        let child = manifest.child(
            folder(manifest, parent)?,
            name.to_str().ok_or(Errno::ENOENT)?,
        );
        child
            .map(|node| INodeNo(node.number()))
            .ok_or(Errno::ENOENT)
    }

    fn bytes(&self, ino: INodeNo, offset: u64, size: u32) -> Result<Vec<u8>, Errno> {
        if let Some(note) = self.note() {
            return Ok(note
                .bytes()
                .skip(offset as usize)
                .take(size as usize)
                .collect());
        }
        let gateway = self.gateway()?;
        let node = gateway
            .manifest()
            .node(ino.0)
            .filter(Node::is_file)
            .ok_or(Errno::EIO)?;
        gateway
            .read_input(&node.input, offset, size)
            .map_err(|_| Errno::EIO)
    }

    /// Each entry carries the offset that follows it. `add` is true once the reply is full.
    fn list(&self, ino: INodeNo, offset: u64, reply: &mut ReplyDirectory) -> Result<(), Errno> {
        for (next, dots) in [(1, "."), (DOTS, "..")] {
            if offset < next && reply.add(ino, next, FileType::Directory, dots) {
                return Ok(());
            }
        }
        if self.note().is_some() {
            let _ = offset <= DOTS && reply.add(NOTE_INODE, DOTS + 1, FileType::RegularFile, NOTE);
            return Ok(());
        }
        let gateway = self.gateway()?;
        let manifest = gateway.manifest();
        for (node, next) in
            manifest.children(folder(manifest, ino)?, offset.saturating_sub(DOTS) as usize)
        {
            if reply.add(
                INodeNo(node.number()),
                DOTS + next as u64,
                kind(node.is_file()),
                node.name(),
            ) {
                break;
            }
        }
        Ok(())
    }
}

/// `None` is the root.
fn folder(manifest: &Manifest, ino: INodeNo) -> Result<Option<Node<'_>>, Errno> {
    if ino == INodeNo::ROOT {
        Ok(None)
    } else {
        manifest.node(ino.0).map(Some).ok_or(Errno::ENOENT)
    }
}

fn kind(is_file: bool) -> FileType {
    if is_file {
        FileType::RegularFile
    } else {
        FileType::Directory
    }
}

impl Filesystem for Server {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.find(parent, name).and_then(|ino| self.attributes(ino)) {
            Ok(attributes) => reply.entry(&FOR_EVER, &attributes, Generation(0)),
            Err(errno) => reply.error(errno),
        }
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.attributes(ino) {
            Ok(attributes) => reply.attr(&FOR_EVER, &attributes),
            Err(errno) => reply.error(errno),
        }
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_KEEP_CACHE);
    }

    fn read(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        match self.bytes(ino, offset, size) {
            Ok(bytes) => reply.data(&bytes),
            Err(errno) => reply.error(errno),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        match self.list(ino, offset, &mut reply) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }
}
