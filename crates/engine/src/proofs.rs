//! The steps of the life cycle that cannot be skipped. Each example that must not compile follows
//! one that does and differs from it in one step, so a failure cannot be due to a misspelt name.
//!
//! This is the whole way of a run that needs no operator:
//!
//! ```
//! use std::sync::Arc;
//! use s3diode_engine::*;
//!
//! fn run(planned: Planned, stopped: Stopped, observer: &Arc<dyn Observer>) -> Step<Outcome> {
//!     let stop = CancellationToken::new();
//!     let open = planned.freeze(observer, &stop)?.open(&stop)?;
//!     Ok(match open.seal(stopped, FileReport::default()).decide() {
//!         Decision::Due(due) => due.release(observer, &stop),
//!         Decision::Held(outcome) => *outcome,
//!     })
//! }
//! ```
//!
//! A run cannot open before its inputs are frozen:
//!
//! ```compile_fail,E0599
//! fn skip(planned: s3diode_engine::Planned, stop: &s3diode_engine::CancellationToken) {
//!     planned.open(stop);
//! }
//! ```
//!
//! A run cannot become a `Sealed`, and so cannot become due, without the proof that its code has
//! stopped. That proof cannot be written as a literal:
//!
//! ```compile_fail,E0308
//! use s3diode_engine::*;
//! fn skip(open: Open) {
//!     open.seal(Ending::Exited(0), FileReport::default());
//! }
//! ```
//!
//! ```compile_fail,E0451
//! use s3diode_engine::*;
//! fn forge() -> Stopped {
//!     Stopped { ending: Ending::Exited(0), at: std::time::Instant::now() }
//! }
//! ```
//!
//! After the seal, the open run cannot be used again:
//!
//! ```compile_fail,E0382
//! use s3diode_engine::*;
//! fn reuse(open: Open, stopped: Stopped) {
//!     open.seal(stopped, FileReport::default());
//!     open.gateway();
//! }
//! ```
//!
//! A sealed run cannot be released before the decision, and a decision to hold has no release:
//!
//! ```compile_fail,E0599
//! use s3diode_engine::*;
//! fn skip(sealed: Sealed, observer: &std::sync::Arc<dyn Observer>, stop: &CancellationToken) {
//!     sealed.release(observer, stop);
//! }
//! ```
//!
//! ```compile_fail,E0599
//! use s3diode_engine::*;
//! fn skip(decision: Decision, observer: &std::sync::Arc<dyn Observer>, stop: &CancellationToken) {
//!     if let Decision::Held(held) = decision {
//!         held.release(observer, stop);
//!     }
//! }
//! ```
//!
//! This is the way of a held run:
//!
//! ```
//! use s3diode_engine::*;
//! fn release(held: Held, observer: &std::sync::Arc<dyn Observer>, stop: &CancellationToken) -> Attempt {
//!     held.approve(Review::default())?.upload(observer, stop)
//! }
//! ```
//!
//! A held run cannot be uploaded without an approval, and an approval is good for one upload:
//!
//! ```compile_fail,E0599
//! use s3diode_engine::*;
//! fn skip(held: Held, observer: &std::sync::Arc<dyn Observer>, stop: &CancellationToken) -> Attempt {
//!     held.upload(observer, stop)
//! }
//! ```
//!
//! ```compile_fail,E0382
//! use s3diode_engine::*;
//! fn twice(approved: Approved, observer: &std::sync::Arc<dyn Observer>, stop: &CancellationToken) {
//!     let _ = approved.upload(observer, stop);
//!     let _ = approved.upload(observer, stop);
//! }
//! ```
//!
//! A place that was opened for reading cannot be written to:
//!
//! ```
//! use s3diode_upstream::*;
//! async fn write(writer: Writer, upload: Upload, stop: &CancellationToken) {
//!     let _ = writer.upload(upload, stop).await;
//! }
//! ```
//!
//! ```compile_fail,E0599
//! use s3diode_upstream::*;
//! async fn write(remote: Remote, upload: Upload, stop: &CancellationToken) {
//!     let _ = remote.upload(upload, stop).await;
//! }
//! ```
//!
//! A sealed outbox cannot be made from JSON, as the summary of a freeze can:
//!
//! ```
//! let _ = serde_json::from_str::<s3diode_engine::Inputs>("{}");
//! ```
//!
//! ```compile_fail,E0277
//! let _ = serde_json::from_str::<s3diode_store::SealedOutbox>("{}");
//! ```
