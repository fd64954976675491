//! The first rows of a Parquet file that the code wrote. The file is hostile, so only a confined
//! process parses it.

mod child;
mod process;
mod protocol;

pub use self::child::become_parquet_process_if_asked;
