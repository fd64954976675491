//! The gateway's answers, request by request. Real clients exercise it in the end-to-end suite.

mod fixture;
mod listing;
mod multipart;
mod reading;
mod scope;
mod writing;
