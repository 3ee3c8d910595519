//! Small corrections to how locks and task trackers behave.

use tokio_util::task::TaskTracker;

/// Locks a mutex whose data stays valid even if a holder panicked.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// One that can be waited for, and still takes new tasks.
pub fn closed_tracker() -> TaskTracker {
    let tracker = TaskTracker::new();
    tracker.close();
    tracker
}

/// Waits until a closed tracker, which may still gain tasks, has none.
///
/// Its own `wait` also ends when it hears late that the tracker was empty, though a task has begun
/// since.
pub async fn drained(tracker: &TaskTracker) {
    while !tracker.is_empty() {
        tracker.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_end_of_an_earlier_task_does_not_stand_for_a_later_one() {
        let tracker = closed_tracker();
        let earlier = tracker.token();
        let mut waiting = std::pin::pin!(drained(&tracker));
        assert_eq!(waiting.as_mut().now_or_never(), None);

        drop(earlier);
        let later = tracker.token();
        assert_eq!(waiting.as_mut().now_or_never(), None);

        drop(later);
        assert_eq!(waiting.now_or_never(), Some(()));
    }
}
