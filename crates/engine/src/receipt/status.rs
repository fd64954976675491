//! The states that a receipt shows, and the only function that moves a run between them.
//!
//! ```text
//! running ◄──► held ◄──► releasing ──► released
//!    └───────────┴───────────┴───────► discarded
//! ```
//!
//! A run goes from held back to running only as a named conversation, when a client connects again.

use s3diode_types::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Running,
    Held,
    Releasing,
    Released,
    Discarded,
}

/// Why a run is held, or was discarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    NotStarted,
    /// The operator asked for a review. Named conversations and served runs always wait for one.
    Hold,
    CommandFailed,
    Timeout,
    Interrupted,
    Limit,
    /// s3diode itself failed or died.
    Crashed,
    /// The rules refuse an output or a delete, or a release would lose data.
    Refused,
    ReleaseFailed,
    /// The code was misled: the real destination has objects that the code could not see, and that
    /// would have changed its answers.
    FalseView,
    /// An updated place has changed since the freeze.
    Conflict,
    /// A file's writer was killed, or ran out of space.
    CutShort,
    /// A conversation's client went away, which is no decision to release to S3.
    Closed,
    /// A rule holds the run on a warning.
    Warning,
    /// A budget has no room for the release, or could not be charged.
    Budget,
}

/// A reason to hold a run, with what the operator is to be told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub reason: Reason,
    pub error: Option<Error>,
}

/// Something that changes the state of a run.
#[derive(Clone, Debug)]
pub enum Event {
    /// The run ends before its code has started.
    NeverStarted(Option<Error>),
    /// The outbox is sealed. Without a hold, the run is about to be released.
    Sealed(Option<Hold>),
    /// A seal, a release or the step between them has failed.
    Failed(Hold),
    /// A client connects to a named conversation again.
    Reopened,
    ReleaseBegan,
    /// The approved part has arrived. The rest is held for the reason that the run had before.
    PartReleased(Option<Reason>),
    AllReleased,
    Discarded,
}

/// The state of a run and its explanation. The fields are private, so that only
/// [`Status::advance`] changes the state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Status {
    state: State,
    /// Why the run is, or was last, held or discarded.
    reason: Option<Reason>,
    error: Option<Error>,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Held => "held",
            Self::Releasing => "releasing",
            Self::Released => "released",
            Self::Discarded => "discarded",
        }
    }

    /// Whether the state lasts only as long as a process is working on the run.
    pub(crate) fn is_live(self) -> bool {
        matches!(self, Self::Running | Self::Releasing)
    }

    /// Whether the run has been released or discarded, and so never changes again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Released | Self::Discarded)
    }
}

impl Reason {
    /// Whether code that ended for this reason may still have been writing.
    pub(crate) fn is_disorderly(self) -> bool {
        matches!(
            self,
            Self::Interrupted | Self::Timeout | Self::Limit | Self::Crashed
        )
    }
}

impl Hold {
    pub fn new(reason: Reason, error: Error) -> Self {
        Self {
            reason,
            error: Some(error),
        }
    }
}

impl Status {
    /// The status in which every run begins.
    pub fn running() -> Self {
        Self::restore(State::Running, None, None)
    }

    /// A status as it was stored.
    pub fn restore(state: State, reason: Option<Reason>, error: Option<Error>) -> Self {
        Self {
            state,
            reason,
            error,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn reason(&self) -> Option<Reason> {
        self.reason
    }

    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// Replaces the explanation, and leaves the state and the reason as they are.
    pub fn explain(&mut self, error: Option<Error>) {
        self.error = error;
    }

    /// Applies an event. One that cannot happen in the present state changes nothing, and is a bug.
    pub fn advance(&mut self, event: Event) -> Result<()> {
        use State::{Discarded, Held, Released, Releasing, Running};

        *self = match (self.state, event) {
            (Running, Event::NeverStarted(error)) => {
                Self::restore(Discarded, Some(Reason::NotStarted), error)
            }
            (Running, Event::Sealed(None)) => Self::restore(Held, None, None),
            (Running, Event::Sealed(Some(hold))) => Self::held(hold),
            (Running | Held | Releasing, Event::Failed(hold)) => Self::held(hold),
            (Held, Event::Reopened) => Self::running(),
            (Held, Event::ReleaseBegan) => Self::restore(Releasing, None, None),
            (Releasing, Event::PartReleased(reason)) => Self::restore(Held, reason, None),
            (Releasing, Event::AllReleased) => Self::restore(Released, None, None),
            (Running | Held | Releasing | Discarded, Event::Discarded) => {
                Self::restore(Discarded, self.reason, self.error.clone())
            }
            (state, event) => {
                let cause = format!("{event:?} cannot happen to a {} run", state.as_str());
                return Err(Error::bug(cause));
            }
        };
        Ok(())
    }

    fn held(hold: Hold) -> Self {
        Self::restore(State::Held, Some(hold.reason), hold.error)
    }
}

#[cfg(test)]
mod tests {
    use s3diode_types::ErrorKind;

    use super::State::{Discarded, Held, Released, Releasing, Running};
    use super::*;

    fn timeout() -> Hold {
        Hold::new(Reason::Timeout, Error::limit("too slow"))
    }

    #[test]
    fn each_event_leads_only_from_its_own_states() {
        let table: [(Event, &[State], State); 9] = [
            (Event::NeverStarted(None), &[Running], Discarded),
            (Event::Sealed(None), &[Running], Held),
            (Event::Sealed(Some(timeout())), &[Running], Held),
            (Event::Failed(timeout()), &[Running, Held, Releasing], Held),
            (Event::Reopened, &[Held], Running),
            (Event::ReleaseBegan, &[Held], Releasing),
            (Event::PartReleased(None), &[Releasing], Held),
            (Event::AllReleased, &[Releasing], Released),
            (
                Event::Discarded,
                &[Running, Held, Releasing, Discarded],
                Discarded,
            ),
        ];
        for (event, sources, target) in table {
            for state in [Running, Held, Releasing, Released, Discarded] {
                let before = Status::restore(state, Some(Reason::Hold), None);
                let mut status = before.clone();
                let advanced = status.advance(event.clone());
                if sources.contains(&state) {
                    assert_eq!(advanced, Ok(()), "{event:?} in {state:?}");
                    assert_eq!(status.state(), target, "{event:?} in {state:?}");
                } else {
                    assert_eq!(advanced.unwrap_err().kind, ErrorKind::Bug);
                    assert_eq!(status, before, "{event:?} in {state:?}");
                }
            }
        }
    }

    #[test]
    fn a_discarded_run_still_says_why_it_was_held() {
        let mut status = Status::running();
        status.advance(Event::Sealed(Some(timeout()))).unwrap();
        status.advance(Event::Discarded).unwrap();
        assert_eq!(status.reason(), Some(Reason::Timeout));
        assert_eq!(status.error(), timeout().error.as_ref());
    }

    #[test]
    fn a_released_run_has_no_reason_or_error_left() {
        let mut status = Status::running();
        status.advance(Event::Sealed(Some(timeout()))).unwrap();
        status.advance(Event::ReleaseBegan).unwrap();
        status.advance(Event::AllReleased).unwrap();
        assert_eq!(status, Status::restore(Released, None, None));
    }
}
