//! Whether a thread that is waiting for a read of `/in` has been killed.
//!
//! Once the FUSE server has taken a read, the kernel may wait for the answer even after a SIGKILL.
//! A stage that has stalled would then keep the sandbox alive past its timeout, and past Ctrl-C.

use std::fs;

/// The bit of SIGKILL, which has the number 9, in a mask of signals.
const SIGKILL: u64 = 1 << 8;

/// `thread` is the id that came with the read. A thread that cannot be looked at counts as alive.
pub fn is_killed(thread: u32) -> bool {
    let Ok(status) = fs::read(format!("/proc/{thread}/status")) else {
        return false;
    };
    // The code chooses the thread's name, which need not be UTF-8. The kernel escapes its line breaks.
    for line in String::from_utf8_lossy(&status).lines() {
        // These are the signals that are pending for the thread, and for its whole process.
        if let Some(("SigPnd" | "ShdPnd", mask)) = line.split_once(':')
            && let Ok(mask) = u64::from_str_radix(mask.trim(), 16)
            && mask & SIGKILL != 0
        {
            return true;
        }
    }
    false
}
