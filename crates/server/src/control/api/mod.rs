//! The control API's HTTP: from a request to a call of the fleet, and back to an answer.

#[cfg(target_os = "linux")]
pub mod body_memory;
#[cfg(target_os = "linux")]
mod conversations;
#[cfg(target_os = "linux")]
mod endings;
mod extract;
mod handlers;
mod middleware;
mod reply;
mod routes;
mod state;
mod unique;

pub use self::reply::{ErrorReply, download, status_of};
pub use self::routes::router;
pub use self::state::Api;
#[cfg(target_os = "linux")]
pub use self::state::Fronts;
