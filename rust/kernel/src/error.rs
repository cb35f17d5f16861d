//! The kernel's error type, argument checks and cancellation token.

use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("the distance between rows {0} and {1} is undefined")]
    UndefinedDistance(usize, usize),
    #[error("the data have fewer than {0} distinct rows")]
    TooFewDistinct(usize),
    #[error("a quotation mark on line {0} is never closed")]
    UnclosedQuote(usize),
    #[error("cancelled")]
    Cancelled,
}

pub type Result<T> = std::result::Result<T, Error>;

pub(crate) fn require(condition: bool, message: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Invalid(message.into())) }
}

pub(crate) fn require_k(k: usize, row_count: usize) -> Result<()> {
    require((1..=row_count).contains(&k), "k must be between 1 and the number of rows")
}

/// A flag that another thread sets to cancel a running call, which polls it between blocks of work.
#[derive(Debug, Default)]
pub struct CancelToken(AtomicBool);

impl CancelToken {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}
