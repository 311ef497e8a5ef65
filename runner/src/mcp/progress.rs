//! Shows a client that its call is still under way. Some give up on one that is silent for a minute.

use std::convert::Infallible;
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{ProgressNotification, ProgressNotificationParam};
use rmcp::service::RequestContext;

use super::exchange::Exchange;

const EVERY_SECONDS: u64 = 2;

/// Sends the seconds so far until it is dropped, if the client has asked for progress.
pub async fn report(context: &RequestContext<RoleServer>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let mut seconds = 0;
    loop {
        tokio::time::sleep(Duration::from_secs(EVERY_SECONDS)).await;
        seconds += EVERY_SECONDS;
        let news = ProgressNotificationParam::new(token.clone(), seconds as f64);
        match Exchange::of(context) {
            Some(exchange) => exchange.notify(&ProgressNotification::new(news)),
            None => drop(context.peer.notify_progress(news).await),
        }
    }
}
