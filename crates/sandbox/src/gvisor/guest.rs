//! The supervisor's side of the guest.

use std::cell::Cell;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use crate::channel::{self, Confined, Request, Setup};
use crate::usage::Meter;

/// The file in which gVisor keeps all of the guest's memory, as `/proc` names it.
const MEMORY_FILE: &str = "/memfd:runsc-memory";
/// The unit in which `stat` counts the blocks of a file.
const STAT_BLOCK_BYTES: u64 = 512;
/// gVisor starts in a fraction of a second.
const START_DUE: Duration = Duration::from_secs(60);

/// The guest's init sends a [`BEAT`] each second, unless the code has found a way to stop it.
const BEAT_DUE: Duration = Duration::from_secs(20);

/// The guest's init is still counting the code's processes.
pub(super) const BEAT: u8 = 0;
/// The code has passed its limit on processes.
pub(super) const OVER: u8 = 1;

/// A guest whose init is confined, and waits for commands.
#[derive(Debug)]
pub struct Guest {
    pub channel: UnixStream,
    /// The guest's init writes [`BEAT`] and [`OVER`] to this socket.
    alarm: UnixStream,
    last_heard: Cell<Instant>,
    memory: OwnedFd,
}

impl Guest {
    /// Has the outer init start runsc, and waits for the guest's init.
    pub fn start(outer_init: &UnixStream, setup: &Setup, meter: &Meter) -> io::Result<Self> {
        let (channel, channel_of_guest) = UnixStream::pair()?;
        let (dial_outside, dial_inside) = UnixStream::pair()?;
        let (alarm, alarm_of_guest) = UnixStream::pair()?;
        let for_outer_init = [channel_of_guest.as_fd(), dial_outside.as_fd()];
        channel::send(outer_init, &Request::StartGuest, &for_outer_init)?;
        // Without this copy, the channel closes if runsc fails.
        drop(channel_of_guest);

        channel.set_read_timeout(Some(START_DUE))?;
        channel::send(
            &channel,
            setup,
            &[dial_inside.as_fd(), alarm_of_guest.as_fd()],
        )?;
        let (Confined, []) = channel::receive(&channel)?;
        let Some(memory) = meter.find_open_file(MEMORY_FILE)? else {
            return Err(io::Error::other("its memory cannot be measured"));
        };
        Ok(Self {
            channel,
            alarm,
            last_heard: Cell::new(Instant::now()),
            memory,
        })
    }

    /// Whether the code has passed its limit on processes since the last call. It fails if nothing is
    /// counting them any more.
    pub fn take_alarm(&self) -> io::Result<bool> {
        let mut bytes = [BEAT; 4096];
        if channel::is_readable(&self.alarm, Some(Duration::ZERO))? {
            // If the guest has ended, this reads nothing, and the channel tells of the end.
            let _length = (&self.alarm).read(&mut bytes)?;
            self.last_heard.set(Instant::now());
        }
        if self.last_heard.get().elapsed() > BEAT_DUE {
            return Err(io::Error::other(
                "its processes are no longer being counted",
            ));
        }
        Ok(bytes.contains(&OVER))
    }

    /// The guest's memory, and what gVisor and the relay take to run it.
    pub fn memory_bytes(&self, meter: &Meter) -> io::Result<u64> {
        let blocks = rustix::fs::fstat(&self.memory)?.st_blocks.cast_unsigned();
        Ok(meter.private_memory_bytes()? + blocks * STAT_BLOCK_BYTES)
    }
}
