//! Sorts a provider's errors into those worth retrying, an overflow, and the final ones.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};
use serde_json::Value;
use tidecell_core::event::{FailureKind, ProviderError, text};

use super::complaint::Complaint;

/// A request's error, with what the server has said if it is the server's.
#[derive(Debug, PartialEq)]
pub(super) struct Failure {
    pub error: ProviderError,
    pub complaint: Option<Complaint>,
}

impl From<ProviderError> for Failure {
    fn from(error: ProviderError) -> Self {
        Self {
            error,
            complaint: None,
        }
    }
}

pub(super) fn from_status(status: StatusCode, headers: &HeaderMap, body: &str) -> Failure {
    let retry_after = retry_after(headers);
    if status.is_redirection()
        && let Some(location) = header(headers, "location")
    {
        let code = status.as_u16();
        let location = text::one_line(location, 200);
        return ProviderError::fatal(format!(
            "HTTP {code}: a redirect to {location}, which is not followed. If you trust it, give \
             it as --base-url"
        ))
        .into();
    }
    let should_retry = header(headers, "x-should-retry").and_then(|text| text.parse().ok());
    let error: Value = serde_json::from_str(body).unwrap_or_else(|_| body.into());
    if status.is_success() && error["error"].is_object() {
        return from_event(&error["error"]);
    }
    classify(Some(status.as_u16()), &error, should_retry, retry_after)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

/// The wait that the server asks for: in milliseconds, in seconds, or until a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    if let Some(text) = header(headers, "retry-after-ms")
        && let Some(wait) = parse_duration(text, 1e-3)
    {
        return Some(wait);
    }
    let text = header(headers, "retry-after")?;
    if let Some(wait) = parse_duration(text, 1.0) {
        return Some(wait);
    }
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

/// The wait until a plan's limit ends, which an error gives in seconds or as a Unix time.
fn reset_after(error: &Value) -> Option<Duration> {
    if let Some(seconds) = error["resets_in_seconds"].as_u64() {
        return Some(Duration::from_secs(seconds));
    }
    let at = Duration::from_secs(error["resets_at"].as_u64()?);
    at.checked_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?)
}

fn parse_duration(text: &str, seconds_per_unit: f64) -> Option<Duration> {
    let units: f64 = text.parse().ok()?;
    Duration::try_from_secs_f64(units * seconds_per_unit).ok()
}

/// An error inside a stream that began well.
pub(super) fn from_event(error: &Value) -> Failure {
    let code = error["code"].as_u64();
    let status = code.and_then(|code| u16::try_from(code).ok());
    classify(status, error, None, None)
}

/// A safety filter ended the response.
pub(super) fn filtered(details: &str) -> Failure {
    let details = text::one_line(details, 300);
    let message = format!(
        "a safety filter stopped the response ({details}). Reword the request, or use another \
         model"
    );
    ProviderError {
        kind: FailureKind::Filtered,
        message,
    }
    .into()
}

/// The model wrote something that the server could not use. Another try is another sample.
pub(super) fn bad_generation(reason: &str) -> Failure {
    let reason = text::one_line(reason, 100);
    let message = format!("the model's response was unusable ({reason})");
    ProviderError::transient(message, None).into()
}

fn classify(
    status: Option<u16>,
    error: &Value,
    should_retry: Option<bool>,
    retry_after: Option<Duration>,
) -> Failure {
    let complaint = Complaint::of(error);
    let retry_after = retry_after.or_else(|| reset_after(&error["error"]).or(reset_after(error)));
    let server_message = complaint.message.trim_end_matches('.');
    let message = match status {
        Some(status) if server_message.is_empty() => format!("HTTP {status}"),
        Some(status) => format!("HTTP {status}: {server_message}"),
        None => server_message.into(),
    };
    let is_rate_limit = status == Some(429) || complaint.is_rate_limit();
    let is_transient = match status {
        Some(status) => {
            matches!(status, 408 | 409 | 500..)
                || is_rate_limit
                || (status == 402 && retry_after.is_some())
        }
        None => !complaint.is_bad_request(),
    };
    let with_remedy = |remedy: &str| format!("{message}. {remedy}");
    let (kind, message) = match status {
        _ if complaint.is_plan_limit() => (
            match retry_after {
                Some(_) => FailureKind::Transient { retry_after },
                None => FailureKind::Fatal,
            },
            with_remedy("See https://chatgpt.com/settings/usage"),
        ),
        _ if complaint.exceeded_rate().is_some() && complaint.is_about_output_rate() => (
            FailureKind::Fatal,
            with_remedy("Lower the model's `max_output` in the config file"),
        ),
        _ if complaint.exceeded_rate().is_some() => (FailureKind::Overflow, message),
        Some(402) if is_transient => (FailureKind::Transient { retry_after }, message),
        _ if status == Some(402) || complaint.is_no_credit() => (
            FailureKind::Fatal,
            with_remedy("Check the account's credit and spending limits"),
        ),
        _ if complaint.is_filter() => (
            FailureKind::Filtered,
            with_remedy("Reword the request, or use another model"),
        ),
        _ if matches!(status, Some(401 | 403)) || complaint.is_unauthorised() => {
            (FailureKind::KeyRefused, message)
        }
        _ if complaint.is_bad_generation() => (FailureKind::Transient { retry_after }, message),
        _ if !is_rate_limit && complaint.is_about_image() => (FailureKind::Rejected, message),
        _ if !is_rate_limit
            && (status == Some(413) || complaint.is_overflow(status >= Some(500))) =>
        {
            (FailureKind::Overflow, message)
        }
        _ if should_retry.unwrap_or(is_transient) => {
            (FailureKind::Transient { retry_after }, message)
        }
        Some(200..400 | 404 | 405) => (
            FailureKind::Fatal,
            with_remedy(
                "Check the model's name, and that --base-url includes the version, as in /v1",
            ),
        ),
        None | Some(400 | 415 | 422) => (FailureKind::Rejected, message),
        Some(_) => (FailureKind::Fatal, message),
    };
    Failure {
        error: ProviderError { kind, message },
        complaint: Some(complaint),
    }
}
