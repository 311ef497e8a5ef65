//! An outcome as a tool's result, within the size that clients accept.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use rmcp::model::{CallToolResult, ContentBlock, Resource, ResourceContents};
use serde_json::json;

use super::shelf::{self, Item, Shelf};
use super::summary::Cutter;
use crate::capacity::Claimant;
use crate::json::{Json, escaped_len};
use crate::outcome::{Outcome, ReturnedFile, Status};

/// The formats that models accept, by their first bytes. A file that is only named like one could
/// make a model's provider refuse the rest of the conversation.
const IMAGES: [(&str, &[u8]); 4] = [
    ("image/png", b"\x89PNG\r\n\x1a\n"),
    ("image/jpeg", b"\xff\xd8\xff"),
    ("image/gif", b"GIF8"),
    ("image/webp", b"RIFF"),
];
/// Providers refuse larger images in the same way.
const IMAGE_BYTES: usize = 3_750_000;
/// Of all other binary files that are inside one reply.
const BLOB_BYTES: usize = 512 << 10;
/// For the envelope, and for each block's own keys.
const ENVELOPE_BYTES: usize = 8 << 10;
const BLOCK_BYTES: usize = 200;
const NAME_CHARACTERS: usize = 100;

/// What one transport's official clients accept.
#[derive(Clone, Copy)]
pub struct Room {
    reply_bytes: usize,
    /// Of a linked file. A larger one is linked in parts.
    resource_bytes: usize,
}

impl Room {
    /// The TypeScript client reads no longer line.
    pub const STDIO: Self = Self { reply_bytes: 10 << 20, resource_bytes: 7 << 20 };
    /// The Python client reads no larger event. A resource never comes as an event.
    pub const HTTP: Self = Self { reply_bytes: 1 << 20, resource_bytes: usize::MAX };
}

/// Where and to whom a result goes.
pub struct Destination {
    pub room: Room,
    pub text_chars: usize,
    pub shelf: Shelf,
    pub caller: Claimant,
    /// Whether the client's revision has `resource_link` blocks.
    pub has_links: bool,
}

/// A file or the whole outcome, on its way into a reply.
struct Attachment {
    file: ReturnedFile,
    inside: Option<ContentBlock>,
    /// Otherwise, its parts among the items for the shelf.
    parts: std::ops::Range<usize>,
}

/// Takes as long as the outcome is large.
pub fn of(mut outcome: Outcome, session: Option<String>, to: &Destination) -> CallToolResult {
    let mut cutter = Cutter::new(to.text_chars, to.room.reply_bytes);
    let contents: Vec<_> = outcome.files.iter_mut().map(|file| file.data.take()).collect();
    let mut summary = cutter.summary(&outcome);
    let listed = cutter.list("files", &outcome.files).len();
    let mut blocks = vec![ContentBlock::text(summary["text"].as_str().unwrap_or_default())];
    if let Some(session) = session {
        blocks.push(ContentBlock::text(format!("session: {session}")));
        summary["session"] = session.into();
    }

    // The list of files is still to come, and each may yet gain a reason.
    let listing = Json::of(&outcome.files[..listed]).as_str().len() + 80 * listed;
    let used = ENVELOPE_BYTES + listing + Json::of(&(&summary, &blocks)).as_str().len();
    let room = to.room.reply_bytes.saturating_sub(used);
    let mut packer = Packer::new(&outcome.id, to, room);
    let files = outcome.files.iter().zip(contents);
    let mut attached: Vec<_> = files.map(|(file, data)| packer.file(file.clone(), data)).collect();
    let has_unlisted = packer.links_bytes > packer.room;
    if has_unlisted || !cutter.cut.is_empty() {
        summary["cut"] = json!(cutter.cut);
        let whole = packer.whole(&outcome, &attached);
        attached.insert(0, whole);
    }

    let Packer { items, room: mut link_room, .. } = packer;
    let is_kept = items.is_empty() || to.shelf.keep(&outcome.id, &to.caller, items.clone());
    let mut files = Vec::new();
    for Attachment { mut file, inside, parts } in attached {
        blocks.extend(inside);
        if is_kept {
            let links = links(&file, &items[parts], to.has_links);
            blocks.extend(links.filter(|link| take(&mut link_room, Json::of(link).as_str().len())));
        } else if !parts.is_empty() {
            file.omitted = Some("the server has no room to keep it (runner_memory_bytes)".into());
        }
        files.push(file);
    }
    if !is_kept {
        let lost = "The larger files were not returned: the server has no room to keep them.";
        blocks.push(ContentBlock::text(lost));
    }
    let first = files.len() - outcome.files.len();
    summary["files"] = json!(files[first..first + listed]);
    let mut result = CallToolResult::success(blocks);
    result.structured_content = Some(summary);
    result.is_error = Some(outcome.status != Status::Ok);
    result
}

/// A call that was not run, in words that a model can act on.
pub fn refusal(message: impl Into<String>) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(message)])
}

/// As text if that is what it is, and is no longer than base64 would be.
pub fn contents(Item { uri, media_type, data }: &Item) -> ResourceContents {
    let contents = match as_text(data) {
        Some(text) => ResourceContents::text(text, uri),
        None => ResourceContents::blob(BASE64_STANDARD.encode(data), uri),
    };
    contents.with_mime_type(media_type)
}

/// Decides what goes inside a reply, and what goes on the shelf.
struct Packer<'a> {
    id: &'a str,
    resource_bytes: usize,
    room: usize,
    /// Text inside a reply goes to the model, so there is as little of it as of `text`.
    text_room: usize,
    blob_room: usize,
    items: Vec<Item>,
    links_bytes: usize,
}

impl<'a> Packer<'a> {
    fn new(id: &'a str, to: &Destination, room: usize) -> Self {
        let (resource_bytes, text_room) = (to.room.resource_bytes, to.text_chars);
        let (items, blob_room) = (Vec::new(), BLOB_BYTES);
        Self { id, resource_bytes, room, text_room, blob_room, items, links_bytes: 0 }
    }

    fn file(&mut self, file: ReturnedFile, data: Option<Vec<u8>>) -> Attachment {
        let Some(data) = data.map(without_spare_capacity) else {
            return Attachment { file, inside: None, parts: 0..0 };
        };
        let uri = shelf::uri(&file.path);
        let is_image = |(media_type, start): &(&str, &[u8])| {
            data.starts_with(start) && file.media_type == *media_type
        };
        let is_image = IMAGES.iter().any(is_image);
        let bytes = base64_len(&data) + uri.len() + BLOCK_BYTES;
        let fits = bytes + ENVELOPE_BYTES <= self.room
            && match () {
                () if is_image => data.len() <= IMAGE_BYTES,
                () if as_text(&data).is_some() => take(&mut self.text_room, data.len()),
                () => take(&mut self.blob_room, data.len()),
            };
        if !fits {
            return self.shelve(file, data);
        }
        self.room -= bytes;
        let media_type = file.media_type.clone();
        let inside = match is_image {
            true => ContentBlock::image(BASE64_STANDARD.encode(data), media_type),
            false => ContentBlock::resource(contents(&Item { uri, media_type, data })),
        };
        Attachment { file, inside: Some(inside), parts: 0..0 }
    }

    /// The outcome with nothing cut, and with the links of each file that has any.
    fn whole(&mut self, outcome: &Outcome, files: &[Attachment]) -> Attachment {
        let uris =
            |file: &Attachment| self.items[file.parts.clone()].iter().map(|it| &*it.uri).collect();
        let linked = files.iter().filter(|file| !file.parts.is_empty());
        let links = linked.map(|file| (&*file.file.path, uris(file))).collect();
        let data = serde_json::to_vec(&Whole { outcome, links }).expect("an outcome is JSON");
        let (path, media_type) = ("outcome.json".into(), "application/json".into());
        let size = data.len() as u64;
        let file = ReturnedFile { path, media_type, size, data: None, host: None, omitted: None };
        self.shelve(file, without_spare_capacity(data))
    }

    fn shelve(&mut self, file: ReturnedFile, mut data: Bytes) -> Attachment {
        let (first, name) = (self.items.len(), short_name(&file));
        while self.items.len() == first || !data.is_empty() {
            let uri = shelf::kept_uri(self.id, self.items.len(), &name);
            self.links_bytes += uri.len() + escaped_len(&name) + BLOCK_BYTES;
            let data = data.split_to(self.resource_bytes.min(data.len()));
            self.items.push(Item { uri, media_type: file.media_type.clone(), data });
        }
        Attachment { file, inside: None, parts: first..self.items.len() }
    }
}

#[derive(serde::Serialize)]
struct Whole<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    links: std::collections::BTreeMap<&'a str, Vec<&'a str>>,
}

fn links<'a>(
    file: &ReturnedFile,
    parts: &'a [Item],
    has_links: bool,
) -> impl Iterator<Item = ContentBlock> + use<'a> {
    let name = short_name(file);
    parts.iter().enumerate().map(move |(index, Item { uri, media_type, data })| {
        let mut link =
            Resource::new(uri, &name).with_mime_type(media_type).with_size(data.len() as u64);
        if parts.len() > 1 {
            link = link.with_description(format!("part {} of {}", index + 1, parts.len()));
        }
        if has_links {
            return ContentBlock::resource_link(link);
        }
        let part = link.description.map_or(String::new(), |part| format!(", {part}"));
        ContentBlock::text(format!("{name} ({} bytes{part}) is the resource {uri}", data.len()))
    })
}

/// The shelf counts the length of what it keeps, and a vector may hold twice that.
fn without_spare_capacity(data: Vec<u8>) -> Bytes {
    data.into_boxed_slice().into()
}

/// The end of its path, which has the extension.
fn short_name(file: &ReturnedFile) -> String {
    let skipped = file.path.chars().count().saturating_sub(NAME_CHARACTERS);
    file.path.chars().skip(skipped).collect()
}

fn as_text(data: &[u8]) -> Option<&str> {
    str::from_utf8(data).ok().filter(|text| escaped_len(text) <= base64_len(data))
}

/// With some slack, so that a short text with a few escapes still counts as text.
fn base64_len(data: &[u8]) -> usize {
    data.len().div_ceil(3) * 4 + 1024
}

fn take(room: &mut usize, bytes: usize) -> bool {
    room.checked_sub(bytes).map(|left| *room = left).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Limits;

    #[test]
    fn what_goes_on_the_shelf_holds_no_more_memory_than_is_counted() {
        let (shelf, caller) = (Shelf::new(&Limits::default()), Claimant::default());
        let to = Destination { room: Room::HTTP, text_chars: 9, shelf, caller, has_links: true };
        let mut packer = Packer::new("id", &to, 0);
        let file = packer.whole(&Outcome { stdout: "x".repeat(70_000), ..Outcome::default() }, &[]);
        let mut data = Vec::with_capacity(200_000);
        data.resize(70_000, 0);
        packer.file(file.file, Some(data));
        assert_eq!(packer.items.len(), 2);
        for item in packer.items {
            let held = item.data.try_into_mut().unwrap();
            assert_eq!(held.capacity(), held.len());
        }
    }
}
