//! Requests that have a connection to themselves.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::store::{Class, Database, Retries, Session, Tag};
use crate::{Error, Result};

pub(crate) struct Direct {
    pub(super) database: Arc<Database>,
    room: Semaphore,
}

impl Direct {
    pub(crate) fn new(database: &Arc<Database>) -> Arc<Self> {
        Arc::new(Self { database: Arc::clone(database), room: Semaphore::new(database.config.queue_limit.get()) })
    }

    pub(crate) fn queued(&self) -> usize {
        self.database.config.queue_limit.get() - self.room.available_permits()
    }

    /// Runs `work`, and runs it again after a failure that may pass.
    pub(crate) async fn run<I: Send, T>(
        &self,
        mut class: Class,
        tag: Tag,
        mut input: I,
        work: impl for<'a> Fn(&'a mut Session<'_>, &'a mut I) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let (database, is_bulk) = (&self.database, matches!(class, Class::Bulk(_)));
        let _room = self.room.try_acquire().map_err(|_| Error::Overloaded)?;
        let attempts = async {
            let (mut retries, mut first_conflict) = (Retries::default(), None);
            loop {
                let error = match database.session(class, tag).await {
                    Err(error) => error,
                    Ok(mut session) => match work(&mut session, &mut input).await {
                        Ok(value) => return Ok(value),
                        Err(error) => {
                            // If this fails the connection is closed, which rolls back as well.
                            let _ = session.rollback().await;
                            error
                        }
                    },
                };
                // Bulk work has no deadline, since it may take long by itself. Only its waiting is limited.
                if matches!(error, Error::Busy | Error::TransactionRolledBack)
                    && first_conflict.get_or_insert_with(Instant::now).elapsed() >= database.config.timeout
                {
                    return Err(Error::Timeout);
                }
                if let Class::Change(shop) = class {
                    class = Class::Slow(shop);
                }
                sleep(retries.after(&error).ok_or(error)?).await;
                database.stats.lock().retries += 1;
            }
        };
        if is_bulk {
            attempts.await
        } else {
            timeout(database.config.timeout, attempts).await.map_err(|_| Error::Timeout)?
        }
    }
}
