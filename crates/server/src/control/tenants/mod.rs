//! Who may call the control port, and what each caller may do.
//!
//! This folder knows tenants and their files. `fleet/runs_of.rs` applies a tenant's rights to runs.

mod files;
mod table;
mod tenant;
mod token;

pub use s3diode_config::tenants::Right;

pub use self::files::TenantFiles;
pub use self::table::Tenants;
pub use self::tenant::{Tenant, owner_of};
