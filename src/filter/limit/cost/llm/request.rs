//! Reads a request to a model: how much it may cost, and whether its usage must be asked for.

use std::ops::Range;

use bytes::Bytes;
use serde_json::{Map, Value};

use crate::filter::limit::cost::members::{Member, members};
use crate::filter::limit::cost::parse_amount;
use crate::limit::Amount;
use crate::message::memory::{Purpose, Reservation};
use crate::message::{Failure, Request, headers, path};

/// English has about four, and code and Chinese about three.
const BYTES_PER_TOKEN: u64 = 3;
/// A run of base64 this long is an image or a file, whose size says little about its tokens.
const MIN_ATTACHMENT_SIZE: usize = 6000;
const TOKENS_PER_ATTACHMENT: u64 = 2000;
/// For a request that names no maximum.
const USUAL_OUTPUT: u64 = 1024;
/// A larger body is read on another thread, so that the worker's other requests go on.
const MAX_READ_IN_PLACE: usize = 256 << 10;
const MAX_OPTIONS_SIZE: usize = 4 << 10;

#[derive(Default)]
pub struct Call {
    /// An estimate.
    pub input_tokens: u64,
    /// The most for each choice, if the request says.
    max_output: Option<u64>,
    /// The number of answers that it asks for. It is 0 where nothing is generated.
    choices: u64,
    /// The gateway has asked for the usage, and the client has not.
    pub hides_usage: bool,
    /// A server may find a stream in the body where the gateway does not, and would then report no usage.
    pub is_unclear: bool,
}

impl Call {
    /// A guess at the output stays under a tenth of the limit, so that it cannot by itself refuse every request.
    pub fn estimate(&self, capacity: Amount) -> u64 {
        let guess = USUAL_OUTPUT.min(capacity.whole() / 10);
        let output = self
            .max_output
            .unwrap_or(guess)
            .saturating_mul(self.choices);
        let total = output.saturating_add(self.input_tokens);
        total.clamp(1, Amount::MAX.whole())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Api {
    /// OpenAI's chat and completions, which report a stream's usage only if they are asked to.
    Completions,
    /// Responses and Anthropic's Messages, which refuse that question.
    AlwaysReports,
    /// Embeddings, and counting tokens.
    InputOnly,
    /// The body must tell.
    Unknown,
}

impl Api {
    fn of(request: &Request) -> Self {
        let by_path = |path| {
            let path = path::canonical(path).to_ascii_lowercase();
            match path.trim_end_matches('/').rsplit('/').next()? {
                "completions" => Some(Self::Completions),
                "responses" | "messages" => Some(Self::AlwaysReports),
                "embeddings" | "count_tokens" | "input_tokens" => Some(Self::InputOnly),
                _ => None,
            }
        };
        let is_anthropic = request.headers.contains_key("anthropic-version");
        by_path(request.path())
            .or_else(|| by_path(request.ctx.original_uri.path()))
            .or(is_anthropic.then_some(Self::AlwaysReports))
            .unwrap_or(Self::Unknown)
    }
}

pub async fn prepare(request: &mut Request, max_size: usize) -> Result<Call, Failure> {
    let api = Api::of(request);
    // An upload of sound or pictures goes on as a stream. The other APIs have servers that read JSON under any label.
    if api == Api::Unknown && headers::media_type(&request.headers).starts_with("multipart/") {
        return Ok(Call {
            input_tokens: TOKENS_PER_ATTACHMENT,
            ..Call::default()
        });
    }
    let body = request.body.read(max_size).await?;
    let (call, edited) = if body.len() <= MAX_READ_IN_PLACE {
        read(&body, api)?
    } else {
        let reading = tokio::task::spawn_blocking(move || read(&body, api));
        reading.await.unwrap_or(Err(Failure::Overloaded))?
    };
    if let Some(edited) = edited {
        headers::forget_body(&mut request.headers);
        request.body = edited.into();
    }
    Ok(call)
}

/// Also returns the body that asks for the usage, if this one must be replaced. Of members with one name the last
/// counts, as it does for the servers.
fn read(body: &[u8], api: Api) -> Result<(Call, Option<Bytes>), Failure> {
    let json = str::from_utf8(body).unwrap_or_default();
    let mut call = Call {
        input_tokens: input_tokens(body),
        ..Call::default()
    };
    let mut is_streamed = false;
    let mut has_prompt = false;
    let mut is_anthropic = false;
    let mut options = None;
    let mut is_misspelt = false;
    let mut read_up_to = 0;
    for member in members(json) {
        read_up_to = member.place.end;
        call.choices = call.choices.max(1);
        let amount = || parse_amount(member.value.as_bytes());
        match &*member.name {
            "max_tokens" | "max_completion_tokens" | "max_output_tokens" => {
                call.max_output = call.max_output.max(amount());
            }
            "n" | "best_of" => call.choices = call.choices.max(amount().unwrap_or(1)),
            "stream" => is_streamed = !matches!(member.value, "false" | "null" | "0"),
            "stream_options" => options = Some(member),
            "messages" | "prompt" => has_prompt = true,
            "anthropic_version" => is_anthropic = true,
            // Servers written in Go take a name in any letter case.
            other => is_misspelt |= matches!(&*other.to_uppercase(), "STREAM" | "STREAM_OPTIONS"),
        }
    }
    let must_ask = match api {
        Api::Completions => true,
        Api::Unknown => has_prompt && !is_anthropic,
        Api::AlwaysReports => false,
        Api::InputOnly => {
            call.choices = 0;
            false
        }
    };
    let rest = body[read_up_to..]
        .iter()
        .filter(|byte| !byte.is_ascii_whitespace());
    let rest: Vec<u8> = rest.take(3).copied().collect();
    let is_all_read = matches!(&rest[..], b"" | b"}" | b"{}");
    call.is_unclear = must_ask && (is_misspelt || !is_all_read);
    if call.is_unclear || !(is_streamed && must_ask) {
        return Ok((call, None));
    }
    let Some((place, text)) = asking_for_usage(json, options) else {
        return Ok((call, None));
    };
    let reservation =
        Reservation::new(Purpose::WholeBody, json.len() + text.len()).ok_or(Failure::Overloaded)?;
    let edited = [&json[..place.start], &text, &json[place.end..]].concat();
    call.hides_usage = true;
    Ok((call, Some(reservation.attach(edited.into_bytes()))))
}

/// What to write where. `None` if the request asks already. Options that cannot be read are replaced.
fn asking_for_usage(json: &str, options: Option<Member>) -> Option<(Range<usize>, String)> {
    let Some(options) = options else {
        let inside = json.find('{')? + 1;
        let member = r#""stream_options":{"include_usage":true},"#;
        return Some((inside..inside, member.to_owned()));
    };
    let mut own = Map::new();
    if options.value.len() <= MAX_OPTIONS_SIZE {
        own = serde_json::from_str(options.value).unwrap_or_default();
    }
    let given = own.len();
    own.retain(|name, _| name == "include_usage" || name.to_uppercase() != "INCLUDE_USAGE");
    let had_lookalike = own.len() < given;
    let asked = own.insert("include_usage".to_owned(), true.into());
    let text = format!(r#""stream_options":{}"#, Value::Object(own));
    (had_lookalike || asked != Some(true.into())).then_some((options.place, text))
}

fn input_tokens(body: &[u8]) -> u64 {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=\\".contains(byte);
    let mut text_size = body.len();
    let mut attachments = 0;
    if body.len() >= MIN_ATTACHMENT_SIZE {
        let runs = body.split(|byte| !is_base64(byte));
        for attachment in runs.filter(|run| run.len() >= MIN_ATTACHMENT_SIZE) {
            text_size -= attachment.len();
            attachments += 1;
        }
    }
    (text_size as u64).div_ceil(BYTES_PER_TOKEN) + attachments * TOKENS_PER_ATTACHMENT
}
