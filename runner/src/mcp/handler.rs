//! Answers MCP requests, whatever carries them.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ElicitRequest,
    ErrorCode, Implementation, InitializeResult, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, ServerCapabilities,
    ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::approval::{Question, answer_in};
use super::exchange::Exchange;
use super::identity::Identity;
use super::listing::{self, EXECUTE_CODE};
use super::parked::ParkedRuns;
use super::result::{self, Destination, Room};
use super::run::{Call, Finished, NEW_SESSION, Run};
use super::shelf::Shelf;
use super::{paused, progress};
use crate::capacity::Held;
use crate::tools::{FIND_TOOLS, Query};
use crate::{Resumption, RunError, Runner, Status, offload};

/// Nothing was run, and the same call may succeed later or on another replica.
const TRY_AGAIN: ErrorCode = ErrorCode(-32000);
const LINKS_SINCE: &str = "2025-06-18";

const CANNOT_ASK: &str = "Approval was needed, but this client cannot ask a person (it offers no \
                          elicitation), so the answer was no.";
const TOO_MANY_QUESTIONS: &str = "Approval was needed, but too many of this caller's questions \
                                  are unanswered, so the answer was no.";

const NOT_WAITING: &str = "no such call is waiting for approval here: it has expired, was answered \
                           already, or began on another replica";

type Context = RequestContext<RoleServer>;

#[derive(Clone)]
pub struct Handler {
    runner: Runner,
    parked: ParkedRuns,
    shelf: Shelf,
    /// Cancelled once no answer can come from the client any more.
    unreachable: CancellationToken,
}

impl Handler {
    pub fn new(runner: Runner) -> Self {
        let parked = ParkedRuns::new(&runner.config().limits);
        let shelf = Shelf::new(&runner.config().limits);
        Self { runner, parked, shelf, unreachable: CancellationToken::new() }
    }

    /// Makes no the answer to every approval, open or still to come.
    pub fn stop_asking(&self) {
        self.unreachable.cancel();
        self.parked.clear();
    }

    /// The usual store is one user's file, which a server may be unable to write.
    fn has_store(&self) -> bool {
        self.runner.config().store.url.is_some()
    }

    async fn find_tools(
        &self,
        arguments: Value,
        context: &Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let Ok(Query { query }) = serde_json::from_value(arguments) else {
            return Ok(result::refusal(Query::MISUSED).into());
        };
        let (runner, request) = (self.runner.clone(), identity(context).request());
        match offload::run(move || runner.find_tools(&request, &query)).await {
            Ok(text) => Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into()),
            Err(error) => refuse(error, Exchange::of(context)),
        }
    }

    /// Waits until the run ends, or needs an answer that only a further request can bring.
    async fn follow(&self, mut run: Run, context: &Context) -> Result<CallToolResponse, ErrorData> {
        let exchange = Exchange::of(context);
        let (in_rounds, can_ask) = (in_rounds(context), can_ask(context));
        let mut asking = FuturesUnordered::new();
        let limits = self.runner.limits(run.identity.profile.as_deref());
        let mut unasked = None;
        let mut progress = std::pin::pin!(progress::report(context));
        let ended = loop {
            tokio::select! {
                ended = &mut run.task => break ended,
                () = cancelled(context), if !run.cancel.is_cancelled() => run.cancel.cancel(),
                Some(()) = asking.next() => {}
                never = &mut progress => match never {},
                Some(question) = run.questions.recv() => {
                    if !can_ask || self.unreachable.is_cancelled() {
                        unasked = Some(CANNOT_ASK);
                    } else if !in_rounds {
                        asking.push(self.ask(question, context));
                    } else if !self.parked.has_room_for(&run.identity) {
                        unasked = Some(TOO_MANY_QUESTIONS);
                    } else if !run.cancel.is_cancelled() {
                        return Ok(self.parked.park(run, question, &limits).into());
                    }
                }
            }
        };
        let ended = ended.map_err(|_| ErrorData::internal_error("the run's task failed", None))?;
        let Finished { outcome: Held { value: outcome, hold }, session } = match ended {
            Ok(finished) => finished,
            Err(error) => return refuse(error, exchange),
        };
        if outcome.status == Status::Paused {
            let (bytes, code) = (outcome.bytes(), run.call.code);
            let ask = move || (paused::input_required(&outcome, &code), hold).0;
            return Ok(offload::if_large(bytes, ask).await.into());
        }
        let destination = Destination {
            room: if exchange.is_some() { Room::HTTP } else { Room::STDIO },
            text_chars: limits.text_chars,
            shelf: self.shelf.clone(),
            has_links: context.protocol_version().is_some_and(|it| it.as_str() >= LINKS_SINCE),
            caller: run.identity.claimant(),
        };
        let bytes = outcome.bytes();
        let pack = move || (result::of(outcome, session, &destination), hold).0;
        let mut result = offload::if_large(bytes, pack).await;
        result.content.extend(unasked.map(ContentBlock::text));
        Ok(result.into())
    }

    /// Asks by a request to the client, as revisions with `initialize` do.
    async fn ask(&self, Question { request, mut answer }: Question, context: &Context) {
        let result = tokio::select! {
            result = elicit(request, context) => result,
            () = answer.closed() => None,
            () = self.unreachable.cancelled() => None,
        };
        if let Some(result) = result {
            let _ = answer.send(answer_in(&result, &identity(context)));
        }
    }
}

async fn elicit(request: ElicitRequest, context: &Context) -> Option<Value> {
    if let Some(exchange) = Exchange::of(context) {
        return exchange.elicit(request).await;
    }
    let request = ServerRequest::ElicitRequest(request);
    let sent = context.peer.send_cancellable_request(request, PeerRequestOptions::no_options());
    let mut open = Withdrawn(Some(sent.await.ok()?));
    let answer = (&mut open.0.as_mut()?.rx).await;
    open.0 = None;
    serde_json::to_value(answer.ok()?.ok()?).ok()
}

/// Tells the client to take down a question whose answer no longer matters.
struct Withdrawn(Option<rmcp::service::RequestHandle<RoleServer>>);

impl Drop for Withdrawn {
    fn drop(&mut self) {
        if let (Some(request), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(request.cancel(None));
        }
    }
}

/// Whether the client is asked by `input_required`.
fn in_rounds(context: &Context) -> bool {
    context.protocol_version().is_some_and(|version| !version.has_initialize())
}

fn can_ask(context: &Context) -> bool {
    let declared = context.client_capabilities().and_then(|client| client.elicitation);
    declared.is_some_and(|elicitation| elicitation.supports_form())
        || Exchange::of(context).is_some_and(Exchange::can_ask)
}

async fn cancelled(context: &Context) {
    match Exchange::of(context) {
        Some(exchange) => drop(context.ct.run_until_cancelled(exchange.cancelled()).await),
        None => context.ct.cancelled().await,
    }
}

fn identity(context: &Context) -> Identity {
    Exchange::of(context).map(Exchange::identity).cloned().unwrap_or_default()
}

/// MCP carries it in the message. A header may be only that of the connection's own span.
fn traceparent(context: &Context) -> Option<String> {
    let header = || Exchange::of(context)?.traceparent();
    context.meta.get_traceparent().or_else(header).map(str::to_owned)
}

fn refuse(error: RunError, exchange: Option<&Exchange>) -> Result<CallToolResponse, ErrorData> {
    let try_again = |reason: &str, message: String| {
        exchange.inspect(|exchange| exchange.turn_away());
        Err(ErrorData::new(TRY_AGAIN, message, Some(json!({"reason": reason}))))
    };
    let result = match error {
        RunError::Busy(message) => return try_again("busy", message),
        RunError::Unavailable(message) => return try_again("unavailable", message),
        RunError::UnknownSession(message) => {
            result::refusal(format!("{message}. Pass session=\"{NEW_SESSION}\" to open another."))
        }
        RunError::Invalid(message) => result::refusal(message),
        RunError::NotPaused(why) => {
            let message = format!("no such call is waiting for approval: {why}");
            return Err(ErrorData::invalid_params(message, None));
        }
    };
    Ok(result.into())
}

impl ServerHandler for Handler {
    fn get_info(&self) -> InitializeResult {
        let mut info = InitializeResult::new(
            ServerCapabilities::builder().enable_resources().enable_tools().build(),
        );
        info.server_info = Implementation::new("codeward", env!("CARGO_PKG_VERSION"));
        info.with_instructions(format!(
            "{EXECUTE_CODE} runs Python in a sandbox. Its description gives the rules that the code \
             must keep, and the tools that it can call or how to find them."
        ))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        let (runner, request) = (self.runner.clone(), identity(&context).request());
        let tools = offload::run(move || listing::tools(&runner, &request)).await;
        let tools = tools.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let caller = identity(&context).claimant();
        let item = self.shelf.find(&request.uri, &caller).ok_or_else(|| {
            let message = "no such file is kept here: it has expired, has given way to newer \
                           ones, or is on another replica";
            ErrorData::resource_not_found(message, None)
        })?;
        let mut hold = self.runner.budget().hold(&caller);
        hold.resize(4 * item.data.len()).await;
        let contents = offload::if_large(item.data.len(), move || result::contents(&item)).await;
        Ok(ReadResourceResult::new(vec![contents]).into())
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        match &*request.name {
            EXECUTE_CODE => {}
            FIND_TOOLS => return self.find_tools(arguments, &context).await,
            other => {
                let message =
                    format!("no tool is named {other:?}; only {EXECUTE_CODE} can call other tools");
                return Err(ErrorData::invalid_params(message, None));
            }
        }
        let call: Call = match serde_json::from_value(arguments) {
            Ok(call) => call,
            Err(error) => return Ok(result::refusal(format!("bad arguments: {error}")).into()),
        };
        let identity = identity(&context);
        let traceparent = traceparent(&context);
        let Some(state) = request.request_state else {
            let may_pause = self.has_store() && in_rounds(&context) && can_ask(&context);
            let run = Run::start(&self.runner, call, identity, traceparent, may_pause);
            return self.follow(run, &context).await;
        };
        let responses = request.input_responses.unwrap_or_default();
        let stored = paused::resumption(&state, &call.code, &responses, &identity);
        let run = match stored.filter(|_| self.has_store()) {
            Some(wish) => {
                Run::resume(&self.runner, call, identity, Resumption { traceparent, ..wish })
            }
            None => (self.parked.resume(&state, &call, &identity, &responses))
                .ok_or_else(|| ErrorData::invalid_params(NOT_WAITING, None))?,
        };
        self.follow(run, &context).await
    }
}
