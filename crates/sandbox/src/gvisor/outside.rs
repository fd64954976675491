//! The outer init's work under gVisor: it starts runsc, relays connections, and changes files.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread;

use s3diode_types::{Context, Error, Result};

use super::{bundle, relay};
use crate::channel::{self, Request, Setup};
use crate::inside;
use crate::inside::priority::{self, Crowding};

/// Answers the supervisor's requests until the channel closes or runsc ends.
pub fn serve(supervisor: &UnixStream, setup: &Setup) -> Result<()> {
    let (Request::StartGuest, [guest_channel, dial]) = channel::receive(supervisor)? else {
        return Err(Error::bug("a request before the guest's start"));
    };
    start_runsc(guest_channel)?;
    // Changing a file follows the links that the code has left, so init is now confined as usual.
    inside::confine(setup)?;
    relay::start_outside(dial.into()).context(|| "cannot start the relay")?;
    let mut crowding = Crowding::new();
    loop {
        if setup.shares_cores {
            crowding.relieve();
            if !channel::is_readable(supervisor, Some(priority::LOOK_EVERY))? {
                continue;
            }
        }
        let (request, descriptors) = channel::receive_any(supervisor)?;
        match request {
            Request::Edit(edit) => crate::edit::answer(supervisor, &edit, descriptors)?,
            Request::ServeEdits => crate::shared_editor::serve(descriptors)?,
            _ => return Err(Error::bug("a request that is for the guest")),
        }
    }
}

/// The guest's init gets the channel as its standard input. The sandbox ends when runsc does.
fn start_runsc(guest_channel: OwnedFd) -> Result<()> {
    let mut command = bundle::command();
    command.stdin(guest_channel).stdout(Stdio::null());
    let mut runsc = command.spawn().context(|| "cannot start runsc")?;
    thread::Builder::new().spawn(move || {
        let _ = runsc.wait();
        std::process::exit(1);
    })?;
    Ok(())
}
