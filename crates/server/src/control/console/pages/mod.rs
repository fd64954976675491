//! The console's pages. Each file here fills one template of `templates/console/`, and may block.

mod budget;
mod changes;
mod code;
mod code_text;
mod contents;
mod denied;
mod discard;
mod entries;
mod error;
mod inputs;
mod navigation;
mod part;
mod queue;
mod release;
mod run;
mod sign_in;
mod visit;
mod wording;
mod work_files;

use axum::response::Response;
use s3diode_types::{Error, Result, RunId};

pub use self::error::error_page;
use self::run::ShownRun;
pub use self::sign_in::SignInPage;
pub use self::visit::{Frame, Visit};
use super::reply;
use super::route::{Route, RunRoute};

/// Answers a request of someone who is signed in.
pub fn answer(visit: &Visit, route: &Route) -> Response {
    let page = match route {
        Route::Queue => queue::page(visit),
        Route::Run(id, route) => answer_for_run(visit, id, *route),
        Route::SignInForm => Ok(reply::redirect(&visit.frame.base)),
        Route::SignIn | Route::SignOut | Route::Unknown => {
            Err(Error::not_found("the console has no such page").help("start from the queue"))
        }
    };
    match page {
        Ok(response) => response,
        Err(error) => error_page(&visit.frame, &error, route.run()),
    }
}

fn answer_for_run(visit: &Visit, id: &RunId, route: RunRoute) -> Result<Response> {
    let run = ShownRun::load(visit, id)?;
    match route {
        RunRoute::Changes => changes::page(visit, &run),
        RunRoute::Code => code::page(visit, &run),
        RunRoute::Inputs => inputs::page(visit, &run),
        RunRoute::Denied => denied::page(visit, &run),
        RunRoute::WorkFiles => work_files::page(visit, &run),
        RunRoute::PreviewOutput => contents::preview_output(visit, &run),
        RunRoute::DownloadOutput => contents::download_output(visit, &run),
        RunRoute::PreviewWorkFile => contents::preview_work_file(visit, &run),
        RunRoute::DownloadWorkFile => contents::download_work_file(visit, &run),
        RunRoute::ConfirmRelease => release::confirm(visit, &run),
        RunRoute::Release => release::carry_out(visit, &run),
        RunRoute::ConfirmDiscard => discard::confirm(visit, &run),
        RunRoute::Discard => discard::carry_out(visit, &run),
    }
}
