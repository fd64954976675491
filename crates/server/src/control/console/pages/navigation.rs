//! Tabs, filters, and the pages of a long list.

use super::wording::number;
use crate::control::console::params::Params;

/// One tab or one filter.
pub struct Tab {
    pub label: &'static str,
    pub href: String,
    /// It is empty if there is nothing to count.
    pub count: String,
    pub is_current: bool,
}

/// The links between the pages of a list. A link that leads nowhere is empty.
#[derive(Default)]
pub struct Pager {
    /// Such as "101 to 200 of 450". It is empty if the list has only one page.
    pub position: String,
    pub first: String,
    pub previous: String,
    pub next: String,
    pub last: String,
}

/// The items of the page that the request asks for, or of the last page if there are fewer.
/// `href` gives the address of a page from its number.
pub fn paged<'a, T>(
    items: &'a [T],
    per_page: usize,
    params: &Params,
    href: impl Fn(&str) -> String,
) -> (&'a [T], Pager) {
    let mut pager = Pager::default();
    let pages = items.len().div_ceil(per_page);
    if pages <= 1 {
        return (items, pager);
    }
    let asked: usize = params.text("page").parse().unwrap_or(1);
    let page = asked.clamp(1, pages);
    let start = (page - 1) * per_page;
    let end = items.len().min(start + per_page);
    pager.position = format!(
        "{} to {} of {}",
        number(start + 1),
        number(end),
        number(items.len())
    );
    if page > 1 {
        pager.first = href("1");
        pager.previous = href(&(page - 1).to_string());
    }
    if page < pages {
        pager.next = href(&(page + 1).to_string());
        pager.last = href(&pages.to_string());
    }
    (&items[start..end], pager)
}
