//! Python's default process pools, in a sandbox where the code cannot use Unix sockets.
//!
//! The sandbox allows nothing more for the pools. A start-up program has Python use pipes instead.

use s3diode_sandbox::{Kernel, View};

use crate::python;

const PROGRAM: &str = include_str!("../kernel/tools/process_pools.py");

/// Shows the program, which Python's start-up module runs if it is there. It does nothing on a
/// kernel where the code can use Unix sockets.
pub fn provide(view: &mut View) {
    if !Kernel::probe().guards_sockets() {
        python::add_tool(view, "process_pools.py", PROGRAM);
    }
}
