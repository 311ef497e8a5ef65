//! JSON-RPC 2.0 on standard input and output: one message a line, many runs at once.

mod client;
mod methods;
mod params;
mod toolsets;

use std::pin::pin;
use std::sync::Arc;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::rpc::message::{Incoming, Lines};
use crate::rpc::outbox::Outbox;
use crate::rpc::stdio;
use crate::{Runner, offload};
use client::Client;
use methods::Methods;
use params::Method;
use toolsets::Toolsets;

/// Room in a line for code and tool declarations, however small `result_bytes` is.
const REQUEST_BYTES: usize = 16 << 20;

/// Serves until the input ends or `stop` resolves. Runs under way then finish and are answered.
pub async fn serve(runner: Runner, stop: impl Future<Output = ()>) -> Result<()> {
    let outbox = Arc::new(Outbox::new(stdio::output()?));
    let client = Arc::new(Client::new(outbox.clone()));
    let methods = Methods::new(runner.clone(), client.clone());
    let answers = runner.config().all_profiles()?.iter().map(|it| it.limits.result_bytes).max();
    let line_bytes = answers.unwrap_or_default() + REQUEST_BYTES;
    let mut reading = tokio::spawn(read(stdio::input()?, line_bytes, methods.clone(), client));
    let serving = async {
        let read = tokio::select! {
            read = &mut reading => read?,
            // Reading goes on, since the runs that are draining need their tools' answers.
            () = stop => Ok(()),
        };
        if reading.is_finished() {
            methods.finished().await;
        }
        runner.drain().await;
        methods.finished().await;
        outbox.emptied().await;
        read
    };
    let mut serving = pin!(serving);
    tokio::select! {
        served = &mut serving => served,
        error = outbox.deliver() => {
            methods.cancel_all();
            runner.drain().await;
            Err(error.into())
        }
    }
}

async fn read(
    mut input: impl AsyncRead + Unpin,
    line_bytes: usize,
    methods: Methods,
    client: Arc<Client>,
) -> Result<()> {
    let (mut lines, toolsets) = (Lines::new(line_bytes), Toolsets::default());
    let ended = loop {
        client.outbox.not_flooded().await;
        let read = input.read_buf(lines.buffer()).await;
        if !matches!(read, Ok(1..)) {
            lines.finish();
        }
        while let Some(line) = lines.next() {
            let size = line.size();
            match offload::if_large(size, || line.parse()).await {
                Incoming::Request { id, method, params } => {
                    let toolsets = toolsets.clone();
                    let read = move || Method::read(&method, params, &toolsets);
                    let method = offload::if_large(size, read).await;
                    methods.dispatch(id, method).await;
                }
                Incoming::Answer { id, answer } => client.answered(id, answer),
                Incoming::Invalid { id, code, message } => client.fail(id.as_ref(), code, &message),
            }
        }
        if !matches!(read, Ok(1..)) {
            break read;
        }
    };
    client.hang_up();
    Ok(ended.map(drop)?)
}
