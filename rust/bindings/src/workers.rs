//! A thread pool that runs kernel calls while the caller polls for Ctrl-C.

use crate::convert::to_py_error;
use genekin_kernel::CancelToken;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// rayon's global pool would hang a forked child, so Python keeps one of these for each process.
#[pyclass(frozen)]
pub struct ThreadPool {
    pool: rayon::ThreadPool,
    /// Called on the waiting thread; it raises an exception to cancel the work.
    poll: Py<PyAny>,
}

#[pymethods]
impl ThreadPool {
    #[new]
    fn new(thread_count: usize, poll: Py<PyAny>) -> PyResult<Self> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build();
        Ok(Self { pool: pool.map_err(|error| PyOSError::new_err(error.to_string()))?, poll })
    }
}

impl ThreadPool {
    pub fn run<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&CancelToken) -> genekin_kernel::Result<T> + Send,
    ) -> PyResult<T> {
        let cancel = &CancelToken::default();
        py.detach(|| {
            self.pool.in_place_scope(|scope| {
                let (sender, receiver) = channel();
                // Sending fails only when the caller has stopped waiting.
                scope.spawn(move |_| drop(sender.send(work(cancel))));
                loop {
                    match receiver.recv_timeout(POLL_INTERVAL) {
                        Ok(result) => return result.map_err(to_py_error),
                        // The work panicked, and the scope propagates the panic.
                        Err(RecvTimeoutError::Disconnected) => {
                            return Err(to_py_error(genekin_kernel::Error::Cancelled));
                        }
                        Err(RecvTimeoutError::Timeout) => {
                            Python::attach(|py| {
                                py.check_signals().and_then(|()| self.poll.call0(py).map(drop))
                            })
                            .inspect_err(|_| cancel.cancel())?;
                        }
                    }
                }
            })
        })
    }
}
