//! Starts a call's work without waking another thread: that, and being woken by it, takes longer
//! than a quick call does.

use futures_util::FutureExt;
use tokio::runtime::Handle;

/// Spawns `work`. If `is_inline`, it first runs here until it has to wait.
pub fn spawn(runtime: &Handle, is_inline: bool, work: impl Future<Output = ()> + Send + 'static) {
    let mut work = Box::pin(work);
    if is_inline {
        let _context = runtime.enter();
        if work.as_mut().now_or_never().is_some() {
            return;
        }
    }
    runtime.spawn(work);
}
